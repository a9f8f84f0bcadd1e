-- guard: placed_by_you "Another agent placed this hold." overridable
SELECT :hold.agent = :agent;

-- guard: is_open "The hold is no longer open." final
SELECT status = 'open' FROM state.hold(:hold_id, :clock);

-- write: hold
SELECT hold_id, released FROM state.release_hold(:hold_id);
