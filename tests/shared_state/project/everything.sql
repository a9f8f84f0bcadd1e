-- write: claim
SELECT expires_at FROM state.take_claim('account', :account, '1 hour');

-- write: hold
SELECT hold_id FROM state.reserve('account', :account, :amount, :funds.capacity, '1 hour');

-- write: budget
SELECT amount_left FROM state.spend('agent', :agent, 'refunds', :amount);

-- write: mark
SELECT expires_at FROM state.mark_once('account', :account, 'contacted');
