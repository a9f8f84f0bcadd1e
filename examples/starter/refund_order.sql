-- guard: within_total "Refunds may not pass the order's total."
SELECT :order.refunded + :amount <= :order.total;

-- write: refund
UPDATE app.orders SET refunded = refunded + :amount WHERE id = :order_id RETURNING refunded;
