CREATE OR REPLACE FUNCTION state.holds_on(subject_kind text, subject_id text, clock timestamptz)
RETURNS TABLE (hold_id uuid, amount numeric, agent text, expires_at timestamptz) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT h.id, h.amount, h.agent, h.expires_at FROM state.holds h
    WHERE onemoment.assert_locked(holds_on.subject_kind, holds_on.subject_id)
      AND h.subject_kind = holds_on.subject_kind AND h.subject_id = holds_on.subject_id
      AND h.status = 'open' AND h.expires_at > clock;
END;

CREATE OR REPLACE FUNCTION state.held(subject_kind text, subject_id text, clock timestamptz)
RETURNS numeric LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(sum(amount), 0) FROM state.holds_on(subject_kind, subject_id, clock);
END;

CREATE OR REPLACE FUNCTION state.hold(hold_id uuid, clock timestamptz)
RETURNS TABLE (subject_kind text, subject_id text, amount numeric, status text, captured numeric, agent text,
               expires_at timestamptz) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT h.subject_kind, h.subject_id, h.amount,
           CASE WHEN h.status = 'open' AND h.expires_at <= clock THEN 'expired' ELSE h.status END,
           h.captured, h.agent, h.expires_at
    FROM state.holds h
    -- The CASE keeps a table scan from asserting on other holds.
    WHERE h.id = hold_id AND CASE WHEN h.id = hold_id THEN onemoment.assert_locked(h.subject_kind, h.subject_id) END;
END;

-- `capacity` is what the subject has before any hold. It must come from data, never from a parameter.
CREATE OR REPLACE FUNCTION state.reserve(
    subject_kind text, subject_id text, amount numeric, capacity numeric, lasts interval)
RETURNS TABLE (hold_id uuid, amount numeric, expires_at timestamptz) LANGUAGE sql
BEGIN ATOMIC
    SELECT onemoment.require(amount > 0, 'The amount must be above zero.');
    SELECT onemoment.require(amount <= capacity - held, format('%s was asked for, but only %s is available to %s %s.',
        amount, greatest(capacity - held, 0), subject_kind, subject_id))
    FROM state.held(subject_kind, subject_id, onemoment.action_clock()) held;
    INSERT INTO state.holds AS h (subject_kind, subject_id, amount, agent, action_id, created_at, expires_at)
    VALUES (subject_kind, subject_id, amount, onemoment.agent(), onemoment.action_id(),
            onemoment.action_clock(), onemoment.action_clock() + lasts)
    RETURNING h.id, h.amount, h.expires_at;
END;

CREATE OR REPLACE FUNCTION state.require_open_hold(hold_id uuid)
RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT onemoment.require(status = 'open', coalesce('The hold is already ' || status || '.', 'There is no such hold.'))
    FROM (SELECT min(status) AS status FROM state.hold(hold_id, onemoment.action_clock())) found;
END;

-- The whole hold stops counting, so the same action must take `amount` out of the capacity.
CREATE OR REPLACE FUNCTION state.capture(hold_id uuid, amount numeric DEFAULT NULL)
RETURNS TABLE (hold_id uuid, captured numeric) LANGUAGE sql
BEGIN ATOMIC
    SELECT state.require_open_hold(hold_id);
    SELECT onemoment.require(capture.amount > 0 AND capture.amount <= h.amount,
        format('Capture more than 0 and at most the %s that is held.', h.amount))
    FROM state.holds h WHERE h.id = hold_id AND capture.amount IS NOT NULL;
    UPDATE state.holds h
    SET status = 'captured', captured = coalesce(capture.amount, h.amount), closed_at = onemoment.action_clock()
    WHERE h.id = hold_id
    RETURNING h.id, h.captured;
END;

CREATE OR REPLACE FUNCTION state.release_hold(hold_id uuid)
RETURNS TABLE (hold_id uuid, released numeric) LANGUAGE sql
BEGIN ATOMIC
    SELECT state.require_open_hold(hold_id);
    UPDATE state.holds h SET status = 'released', closed_at = onemoment.action_clock() WHERE h.id = hold_id
    RETURNING h.id, h.amount;
END;
