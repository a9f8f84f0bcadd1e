CREATE OR REPLACE FUNCTION state.granted(customer bigint) RETURNS numeric LANGUAGE sql STABLE
RETURN (SELECT coalesce(sum(amount), 0) FROM state.limits WHERE customer_id = customer);
