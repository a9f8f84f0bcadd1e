-- section: accounts
SELECT id FROM bank.accounts WHERE customer_id = :customer_id ORDER BY id;
