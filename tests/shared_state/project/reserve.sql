-- write: hold
SELECT hold_id FROM state.reserve('account', :account, :amount, :funds.capacity, :lasts);
