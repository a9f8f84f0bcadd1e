-- section: cards
SELECT id, address FROM bank.accounts WHERE customer_id = :customer_id ORDER BY id;
