-- Tables to try the project on. They belong in your own database, not in the store.
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    status text NOT NULL,
    note text,
    total numeric(10, 2) NOT NULL,
    refunded numeric(10, 2) NOT NULL DEFAULT 0
);
CREATE TABLE disputes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id bigint NOT NULL REFERENCES orders,
    reason text NOT NULL
);
INSERT INTO orders (id, status, total) VALUES (1, 'delivered', 80.00), (2, 'delivered', 25.50);
