-- section: customer one
SELECT email, address FROM shop.customers WHERE id = :customer_id;

-- section: orders limit 20
SELECT id, status, total FROM shop.orders
WHERE customer_id = :customer_id AND (:status IS NULL OR status::text = :status)
ORDER BY id DESC;
