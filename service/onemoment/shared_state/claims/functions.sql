CREATE OR REPLACE FUNCTION state.claim_on(subject_kind text, subject_id text, clock timestamptz)
RETURNS TABLE (agent text, is_yours boolean, expires_at timestamptz) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT c.agent, (c.agent, c.conversation) IS NOT DISTINCT FROM (onemoment.agent(), onemoment.conversation()),
           c.expires_at
    FROM state.claims c
    WHERE onemoment.assert_locked(claim_on.subject_kind, claim_on.subject_id)
      AND c.subject_kind = claim_on.subject_kind AND c.subject_id = claim_on.subject_id AND c.expires_at > clock;
END;

CREATE OR REPLACE FUNCTION state.owns(subject_kind text, subject_id text, clock timestamptz)
RETURNS boolean LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(bool_or(is_yours), false) FROM state.claim_on(subject_kind, subject_id, clock);
END;

-- Takes a claim that is free or whose lease has passed, or renews the caller's own.
CREATE OR REPLACE FUNCTION state.take_claim(subject_kind text, subject_id text, lease interval)
RETURNS TABLE (expires_at timestamptz) LANGUAGE sql
BEGIN ATOMIC
    SELECT onemoment.require(lease > interval '0', 'A lease must be longer than zero.');
    SELECT onemoment.require(is_yours, format('%s has claimed %s %s until %s.', agent, subject_kind, subject_id, expires_at))
    FROM state.claim_on(subject_kind, subject_id, onemoment.action_clock());
    INSERT INTO state.claims AS c (subject_kind, subject_id, agent, conversation, action_id, expires_at)
    VALUES (subject_kind, subject_id, onemoment.agent(), onemoment.conversation(), onemoment.action_id(),
            onemoment.action_clock() + lease)
    ON CONFLICT ON CONSTRAINT claims_pkey DO UPDATE
    SET agent = excluded.agent, conversation = excluded.conversation, action_id = excluded.action_id,
        expires_at = excluded.expires_at
    RETURNING c.expires_at;
END;

CREATE OR REPLACE FUNCTION state.release_claim(subject_kind text, subject_id text)
RETURNS TABLE (released_at timestamptz) LANGUAGE sql
BEGIN ATOMIC
    SELECT onemoment.require(state.owns(subject_kind, subject_id, onemoment.action_clock()),
        format('You have no claim on %s %s, or its lease has passed.', subject_kind, subject_id));
    DELETE FROM state.claims c
    WHERE c.subject_kind = release_claim.subject_kind AND c.subject_id = release_claim.subject_id
    RETURNING onemoment.action_clock();
END;
