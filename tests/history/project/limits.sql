CREATE TABLE state.limits (id bigint PRIMARY KEY, customer_id integer NOT NULL, amount integer NOT NULL, tag text NOT NULL);
