-- section: hold one
SELECT subject_kind, subject_id, amount, status, captured, agent, expires_at FROM state.hold(:hold_id, :clock);
