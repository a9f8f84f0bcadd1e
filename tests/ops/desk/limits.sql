CREATE TABLE state.limits (account_id bigint PRIMARY KEY, customer_id bigint NOT NULL, amount numeric NOT NULL);
