CREATE OR REPLACE FUNCTION state.marks_on(subject_kind text, subject_id text, clock timestamptz)
RETURNS TABLE (mark text, agent text, marked_at timestamptz, expires_at timestamptz) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT m.mark, m.agent, m.marked_at, m.expires_at FROM state.marks m
    WHERE onemoment.assert_locked(marks_on.subject_kind, marks_on.subject_id)
      AND m.subject_kind = marks_on.subject_kind AND m.subject_id = marks_on.subject_id
      AND (m.expires_at IS NULL OR m.expires_at > clock);
END;

CREATE OR REPLACE FUNCTION state.is_marked(subject_kind text, subject_id text, mark text, clock timestamptz)
RETURNS boolean LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT count(*) > 0 FROM state.marks_on(subject_kind, subject_id, clock) m WHERE m.mark = is_marked.mark;
END;

CREATE OR REPLACE FUNCTION state.mark_once(subject_kind text, subject_id text, mark text, lasts interval DEFAULT NULL)
RETURNS TABLE (marked_at timestamptz, expires_at timestamptz) LANGUAGE sql
BEGIN ATOMIC
    SELECT onemoment.require(false, format('%s already marked %s %s as "%s", at %s.',
        m.agent, subject_kind, subject_id, m.mark, m.marked_at))
    FROM state.marks_on(subject_kind, subject_id, onemoment.action_clock()) m WHERE m.mark = mark_once.mark;
    INSERT INTO state.marks AS m (subject_kind, subject_id, mark, agent, action_id, marked_at, expires_at)
    VALUES (subject_kind, subject_id, mark, onemoment.agent(), onemoment.action_id(),
            onemoment.action_clock(), onemoment.action_clock() + lasts)
    ON CONFLICT ON CONSTRAINT marks_pkey DO UPDATE
    SET agent = excluded.agent, action_id = excluded.action_id, marked_at = excluded.marked_at,
        expires_at = excluded.expires_at
    RETURNING m.marked_at, m.expires_at;
END;
