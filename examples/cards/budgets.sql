CREATE OR REPLACE FUNCTION state.budgets()
RETURNS TABLE (budget text, subject_kind text, subject_id text, amount_max numeric, count_max integer, period interval)
LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES ('goodwill', 'customer', NULL,          100,   2, interval '30 days'),
           ('goodwill', 'agent',    NULL,          500,  20, interval '1 day'),
           ('goodwill', 'agent',    'supervisor', 5000, 200, interval '1 day');
END;
