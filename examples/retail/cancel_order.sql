-- lock: payment_method
-- What a function changes cannot be told from its call, so its rows are named here.
SELECT id FROM shop.payment_methods WHERE id = :order.payment_method_id FOR UPDATE;

-- guard: pending "Only an order that has not shipped can be cancelled." final
SELECT status = 'pending' FROM shop.orders WHERE id = :order_id;

-- effect: refund one
SELECT total AS amount, payment_method_id FROM shop.orders WHERE id = :order_id;

-- write: order
UPDATE shop.orders SET status = 'cancelled', cancel_reason = :reason WHERE id = :order_id RETURNING id, status;

-- write: refund
SELECT shop.take_payment(:order_id, :refund.payment_method_id, -:refund.amount) AS payment_id;
