-- section: account one
SELECT a.customer_id, a.status, a.address, coalesce(l.amount, a.credit_limit) AS credit_limit, l.version
FROM bank.accounts a LEFT JOIN state.limits l ON l.account_id = a.id
WHERE a.id = :account_id;

-- section: flags
SELECT f.id, f.kind
FROM bank.customer_flags f JOIN bank.accounts a USING (customer_id)
WHERE a.id = :account_id ORDER BY f.id;

-- section: velocity one
SELECT count(*) AS count, coalesce(sum(amount), 0) AS total
FROM bank.transactions
WHERE account_id = :account_id AND created_at > :clock - interval '1 hour';

-- section: payments
SELECT id, amount, created_at FROM bank.transactions WHERE account_id = :account_id ORDER BY created_at DESC LIMIT 5;

-- section: cases
-- An exact search among the account's own cases.
SELECT id, title, embedding <=> (SELECT embedding FROM bank.cases WHERE id = 1) AS distance
FROM bank.cases WHERE account_id = :account_id ORDER BY distance LIMIT 3;
