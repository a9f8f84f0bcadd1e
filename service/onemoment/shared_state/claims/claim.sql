-- section: claim one optional
SELECT agent, is_yours, expires_at FROM state.claim_on(:subject_kind, :subject_id, :clock);
