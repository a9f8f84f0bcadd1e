-- write: hold
SELECT captured FROM state.capture(:hold_id, :amount);
