-- guard: pending "The order has already left, so its address cannot change." final
SELECT status = 'pending' FROM shop.orders WHERE id = :order_id;

-- write: order
UPDATE shop.orders SET address = :address WHERE id = :order_id RETURNING id, address;
