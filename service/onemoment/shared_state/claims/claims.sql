CREATE TABLE state.claims (
    subject_kind text NOT NULL,
    subject_id text NOT NULL,
    -- The owner is both, since one key may serve many conversations at once.
    agent text NOT NULL,
    conversation text,
    action_id uuid NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (subject_kind, subject_id)
);
