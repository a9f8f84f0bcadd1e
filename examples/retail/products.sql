-- section: variants
SELECT v.id, v.product_id, p.name, v.options, v.price, v.available
FROM shop.variants v JOIN shop.products p ON p.id = v.product_id
WHERE v.product_id = ANY (:product_ids) ORDER BY v.id;
