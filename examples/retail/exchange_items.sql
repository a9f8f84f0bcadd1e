-- lock: variants
-- Keeps the chosen prices still from the check to the commit.
SELECT id FROM shop.variants WHERE id = ANY (:variant_ids) ORDER BY id FOR SHARE;

-- lock: payment_method
SELECT id FROM shop.payment_methods WHERE id = :payment_method_id FOR UPDATE;

-- guard: delivered "Only a delivered order's items can be exchanged." final
SELECT status = 'delivered' FROM shop.orders WHERE id = :order_id;

-- guard: like_for_like "Each item of this order needs one other available variant of the same product."
SELECT count(DISTINCT item.id) = greatest(cardinality(:item_ids), cardinality(:variant_ids))
FROM unnest(:item_ids, :variant_ids) AS asked (item_id, variant_id)
JOIN shop.order_items item ON item.id = asked.item_id AND item.order_id = :order_id
JOIN shop.variants had ON had.id = item.variant_id
JOIN shop.variants wanted ON wanted.id = asked.variant_id
WHERE wanted.product_id = had.product_id AND wanted.id <> had.id AND wanted.available;

-- guard: can_pay "That payment method is not this customer's, or does not cover the difference."
SELECT balance IS NULL OR balance >= (
    SELECT sum(wanted.price - item.price)
    FROM unnest(:item_ids, :variant_ids) AS asked (item_id, variant_id)
    JOIN shop.order_items item ON item.id = asked.item_id
    JOIN shop.variants wanted ON wanted.id = asked.variant_id)
FROM shop.payment_methods WHERE id = :payment_method_id AND customer_id = :customer_id;

-- effect: charge one
SELECT sum(wanted.price - item.price) AS amount, :payment_method_id AS payment_method_id
FROM unnest(:item_ids, :variant_ids) AS asked (item_id, variant_id)
JOIN shop.order_items item ON item.id = asked.item_id
JOIN shop.variants wanted ON wanted.id = asked.variant_id;

-- write: order
UPDATE shop.orders SET status = 'exchanging', total = total + :charge.amount WHERE id = :order_id RETURNING id, status, total;

-- write: items
UPDATE shop.order_items item SET variant_id = wanted.id, price = wanted.price
FROM unnest(:item_ids, :variant_ids) AS asked (item_id, variant_id) JOIN shop.variants wanted ON wanted.id = asked.variant_id
WHERE item.id = asked.item_id
RETURNING item.id, item.variant_id, item.price;

-- write: payment
SELECT shop.take_payment(:order_id, :payment_method_id, :charge.amount) AS payment_id;
