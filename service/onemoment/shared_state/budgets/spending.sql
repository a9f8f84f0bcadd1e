CREATE TABLE state.spending (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    subject_kind text NOT NULL,
    subject_id text NOT NULL,
    budget text NOT NULL,
    amount numeric NOT NULL CHECK (amount >= 0 AND amount < 'Infinity'),
    agent text NOT NULL,
    action_id uuid NOT NULL,
    spent_at timestamptz NOT NULL
);
CREATE INDEX ON state.spending (subject_kind, subject_id, budget, spent_at) INCLUDE (amount);
