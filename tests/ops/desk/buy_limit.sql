-- effect: price one
SELECT round((:new_limit - :account.credit_limit) / 100, 2) AS fee;

-- write: limit
INSERT INTO state.limits (account_id, customer_id, amount) VALUES (:account_id, :account.customer_id, :new_limit)
ON CONFLICT (account_id) DO UPDATE SET amount = excluded.amount;
