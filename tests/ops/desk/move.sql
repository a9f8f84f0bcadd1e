-- write: address
UPDATE bank.accounts SET address = :address WHERE customer_id = :customer_id;
