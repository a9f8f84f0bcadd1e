-- guard: not_flagged "This customer has an open flag."
SELECT NOT EXISTS (SELECT FROM bank.customer_flags WHERE customer_id = :account.customer_id);

-- guard: under_cap "A customer's limits may not pass 14,000 in all."
SELECT :new_limit + coalesce(sum(coalesce(l.amount, a.credit_limit)), 0) <= 14000
FROM bank.accounts a LEFT JOIN state.limits l ON l.account_id = a.id
WHERE a.customer_id = :account.customer_id AND a.id <> :account_id;

-- write: limit
INSERT INTO state.limits (account_id, customer_id, amount) VALUES (:account_id, :account.customer_id, :new_limit)
ON CONFLICT (account_id) DO UPDATE SET amount = excluded.amount WHERE limits.version = :account.version;
