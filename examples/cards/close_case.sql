-- guard: claimed "You have no claim on this case, or its lease has passed. Claim it first." final
SELECT state.owns('case', :case_id::text, :clock);

-- write: record "This case is already closed."
UPDATE bank.cases SET status = 'closed', resolution = :resolution WHERE id = :case_id AND status = 'open';

-- write: claim
SELECT released_at FROM state.release_claim('case', :case_id::text);
