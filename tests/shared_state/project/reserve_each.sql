-- write: holds
SELECT hold_id FROM unnest(:accounts) id, state.reserve('account', id, :amount, 100, '1 hour');
