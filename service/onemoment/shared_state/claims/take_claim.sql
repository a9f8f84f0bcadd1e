-- guard: unclaimed "Another agent or conversation has claimed this, and its lease has not passed." final
SELECT coalesce(bool_and(is_yours), true) FROM state.claim_on(:subject_kind, :subject_id, :clock);

-- write: claim
SELECT expires_at FROM state.take_claim(:subject_kind, :subject_id, :lease_seconds * interval '1 second');
