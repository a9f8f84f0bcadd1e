-- guard: owned "You have no claim on this, or its lease has passed." final
SELECT state.owns(:subject_kind, :subject_id, :clock);

-- write: claim
SELECT released_at FROM state.release_claim(:subject_kind, :subject_id);
