CREATE TABLE state.notes (id uuid PRIMARY KEY, account text NOT NULL, agent text NOT NULL);
