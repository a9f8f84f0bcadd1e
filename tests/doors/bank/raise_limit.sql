-- guard: not_flagged "This customer has an open flag."
SELECT NOT EXISTS (SELECT FROM bank.customer_flags WHERE customer_id = :account.customer_id);

-- write: limit
INSERT INTO state.limits (account_id, customer_id, amount) VALUES (:account_id, :account.customer_id, :new_limit)
ON CONFLICT (account_id) DO UPDATE SET amount = excluded.amount WHERE limits.version = :account.version;
