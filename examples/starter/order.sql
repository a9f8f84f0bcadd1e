-- section: order one
SELECT status, note, total, refunded FROM app.orders WHERE id = :order_id;

-- section: disputes
SELECT id, reason FROM app.disputes WHERE order_id = :order_id ORDER BY id;
