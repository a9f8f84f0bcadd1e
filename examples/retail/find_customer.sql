-- section: match one
SELECT id AS customer_id FROM shop.customers WHERE lower(email) = lower(:email) AND postcode = :postcode;
