-- guard: owned
SELECT state.owns('account', :account, :clock);

-- write: note
INSERT INTO state.notes (id, account, agent) VALUES (:action_id, :account, :agent);
