CREATE TABLE state.holds (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    subject_kind text NOT NULL,
    subject_id text NOT NULL,
    amount numeric NOT NULL CHECK (amount > 0 AND amount < 'Infinity'),
    -- Never 'expired': an open hold stops counting at expires_at, with no job to wait for.
    status text NOT NULL DEFAULT 'open' CHECK (status IN ('open', 'captured', 'released')),
    captured numeric CHECK (captured > 0 AND captured <= amount),
    agent text NOT NULL,
    action_id uuid NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL CHECK (expires_at > created_at),
    closed_at timestamptz
);
CREATE INDEX ON state.holds (subject_kind, subject_id, expires_at) WHERE status = 'open';
