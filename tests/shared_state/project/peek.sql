-- guard: affordable
SELECT state.can_spend('account', :other, 'refunds', 100, :clock);

-- write: note
INSERT INTO state.notes (id, account, agent) VALUES (:action_id, :account, :agent);
