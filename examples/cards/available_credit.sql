-- section: card one
SELECT status, credit_limit, balance FROM bank.accounts WHERE id = :account_id;

-- section: credit one
SELECT held, credit_limit - balance - held AS available
FROM bank.accounts, state.held('account', :account_id::text, :clock) held WHERE id = :account_id;

-- section: holds
SELECT hold_id, amount, agent, expires_at FROM state.holds_on('account', :account_id::text, :clock)
ORDER BY expires_at, hold_id;
