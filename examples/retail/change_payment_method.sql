-- lock: payment_methods
SELECT id FROM shop.payment_methods WHERE id IN (:order.payment_method_id, :payment_method_id) ORDER BY id FOR UPDATE;

-- guard: pending "Only a pending order's payment method can change." final
SELECT status = 'pending' FROM shop.orders WHERE id = :order_id;

-- guard: own_method "That is not another of this customer's payment methods." final
SELECT id <> :order.payment_method_id FROM shop.payment_methods WHERE id = :payment_method_id AND customer_id = :customer_id;

-- guard: enough_balance "The gift card does not cover this order."
SELECT balance IS NULL OR balance >= :order.total FROM shop.payment_methods WHERE id = :payment_method_id;

-- effect: move one
SELECT total AS amount, payment_method_id AS refunded_to, :payment_method_id AS charged_to
FROM shop.orders WHERE id = :order_id;

-- write: order
UPDATE shop.orders SET payment_method_id = :payment_method_id WHERE id = :order_id RETURNING id, payment_method_id;

-- write: payments
SELECT shop.take_payment(:order_id, :move.refunded_to, -:move.amount) AS refund_id,
       shop.take_payment(:order_id, :move.charged_to, :move.amount) AS charge_id;
