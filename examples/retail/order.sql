-- section: order one
-- Another customer's order has no row here, so the whole context is "not found".
SELECT status, address, payment_method_id, total FROM shop.orders WHERE id = :order_id AND customer_id = :customer_id;

-- section: items
SELECT i.id, v.product_id, i.variant_id, i.price
FROM shop.order_items i JOIN shop.variants v ON v.id = i.variant_id
WHERE i.order_id = :order_id ORDER BY i.id;

-- section: payments
SELECT id, payment_method_id, amount FROM shop.payments WHERE order_id = :order_id ORDER BY id;

-- section: payment_methods
SELECT id, kind, balance FROM shop.payment_methods WHERE customer_id = :customer_id ORDER BY id;
