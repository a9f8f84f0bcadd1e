CREATE TABLE state.marks (
    subject_kind text NOT NULL,
    subject_id text NOT NULL,
    mark text NOT NULL,
    agent text NOT NULL,
    action_id uuid NOT NULL,
    marked_at timestamptz NOT NULL,
    expires_at timestamptz CHECK (expires_at > marked_at),  -- NULL: never.
    PRIMARY KEY (subject_kind, subject_id, mark)
);
