-- The shop's own database, with made-up data. No table has a version column.
CREATE TYPE order_status AS ENUM ('pending', 'shipped', 'delivered', 'cancelled', 'exchanging');

CREATE TABLE customers (id bigint PRIMARY KEY, email text NOT NULL UNIQUE, postcode text NOT NULL, address text NOT NULL);
CREATE TABLE products (id bigint PRIMARY KEY, name text NOT NULL);
CREATE TABLE variants (
    id bigint PRIMARY KEY,
    product_id bigint NOT NULL REFERENCES products,
    options jsonb NOT NULL,
    price numeric(10, 2) NOT NULL,
    available boolean NOT NULL DEFAULT true
);
CREATE TABLE payment_methods (
    id bigint PRIMARY KEY,
    customer_id bigint NOT NULL REFERENCES customers,
    kind text NOT NULL CHECK (kind IN ('card', 'gift_card')),
    balance numeric(10, 2)  -- A gift card's. NULL for a card.
);
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id bigint NOT NULL REFERENCES customers,
    status order_status NOT NULL DEFAULT 'pending',
    address text NOT NULL,
    payment_method_id bigint NOT NULL REFERENCES payment_methods,
    total numeric(10, 2) NOT NULL,
    cancel_reason text
);
CREATE TABLE order_items (
    id bigint PRIMARY KEY,
    order_id bigint NOT NULL REFERENCES orders,
    variant_id bigint NOT NULL REFERENCES variants,
    price numeric(10, 2) NOT NULL
);
CREATE TABLE payments (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id bigint NOT NULL REFERENCES orders,
    payment_method_id bigint NOT NULL REFERENCES payment_methods,
    amount numeric(10, 2) NOT NULL  -- Negative for a refund.
);
CREATE INDEX ON payment_methods (customer_id);
CREATE INDEX ON orders (customer_id);
CREATE INDEX ON order_items (order_id);
CREATE INDEX ON payments (order_id);

-- The shop's own way to move money.
CREATE FUNCTION take_payment(for_order bigint, from_method bigint, amount numeric) RETURNS bigint LANGUAGE sql AS $$
    UPDATE payment_methods SET balance = balance - amount WHERE id = from_method;
    INSERT INTO payments (order_id, payment_method_id, amount) VALUES (for_order, from_method, amount) RETURNING id;
$$;

-- Customer n has card 2n-1, gift card 2n with 100.00, pending orders 3n-2 and 3n-1, and delivered order 3n.
-- Order n holds items 2n-1 and 2n, at 40.00 each. Product n comes as variants 3n-2, 3n-1 and 3n.
INSERT INTO products VALUES (1, 'Rain jacket'), (2, 'Desk lamp'), (3, 'Kettle');
INSERT INTO variants
SELECT n, (n + 2) / 3, jsonb_build_object('size', (ARRAY['small', 'medium', 'large'])[(n - 1) % 3 + 1]), 40 + (n - 1) % 3 * 6
FROM generate_series(1, 9) n;
INSERT INTO customers
SELECT n, format('customer%s@example.com', n), (10000 + n)::text, format('%s Market Street', n) FROM generate_series(1, 1000) n;
INSERT INTO payment_methods
SELECT n, (n + 1) / 2, CASE n % 2 WHEN 1 THEN 'card' ELSE 'gift_card' END, CASE n % 2 WHEN 0 THEN 100 END
FROM generate_series(1, 2000) n;
INSERT INTO orders
SELECT n, customer, CASE n % 3 WHEN 0 THEN 'delivered' ELSE 'pending' END::order_status,
       format('%s Market Street', customer), 2 * customer - 1, 80
FROM generate_series(1, 3000) n, LATERAL (SELECT (n + 2) / 3 AS customer) owner;
INSERT INTO order_items SELECT n, (n + 1) / 2, 1, 40 FROM generate_series(1, 6000) n;
INSERT INTO payments (order_id, payment_method_id, amount) SELECT id, payment_method_id, total FROM orders ORDER BY id;
