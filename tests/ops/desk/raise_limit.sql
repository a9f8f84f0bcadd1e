-- guard: is_open "This card is closed." final
SELECT :account.status <> 'closed';

-- guard: not_flagged "This customer has an open flag."
SELECT NOT EXISTS (SELECT FROM bank.customer_flags WHERE customer_id = :account.customer_id);

-- guard: under_cap "A limit may not pass 9,000." overridable
SELECT :new_limit <= 9000;

-- write: limit
INSERT INTO state.limits (account_id, customer_id, amount) VALUES (:account_id, :account.customer_id, :new_limit)
ON CONFLICT (account_id) DO UPDATE SET amount = excluded.amount;
