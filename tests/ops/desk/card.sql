-- section: account one
SELECT a.customer_id, a.status, a.address, coalesce(l.amount, a.credit_limit) AS credit_limit, l.version
FROM bank.accounts a LEFT JOIN state.limits l ON l.account_id = a.id
WHERE a.id = :account_id;

-- section: flags
SELECT f.id, f.kind
FROM bank.customer_flags f JOIN bank.accounts a USING (customer_id)
WHERE a.id = :account_id ORDER BY f.id;
