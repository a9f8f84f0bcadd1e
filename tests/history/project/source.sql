CREATE TABLE accounts (
    id bigint PRIMARY KEY, customer_id integer NOT NULL, status text NOT NULL, address text NOT NULL, balance integer NOT NULL);
CREATE TABLE entries (id serial PRIMARY KEY, account_id bigint NOT NULL, amount integer NOT NULL, tag text);
CREATE TABLE flags (id serial PRIMARY KEY, customer_id integer NOT NULL);

-- Leaves time for a rival between a pay-out's check and its commit.
CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END';
CREATE TRIGGER dawdle AFTER INSERT ON entries FOR EACH ROW WHEN (NEW.tag IS NOT NULL) EXECUTE FUNCTION dawdle();
