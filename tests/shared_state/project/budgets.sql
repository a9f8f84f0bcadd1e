CREATE OR REPLACE FUNCTION state.budgets()
RETURNS TABLE (budget text, subject_kind text, subject_id text, amount_max numeric, count_max integer, period interval)
LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES ('refunds', 'account', NULL, 100, 5, interval '1 day'),
           ('refunds', 'account', NULL, 150, NULL, NULL),
           ('refunds', 'agent', NULL, 300, NULL, interval '1 hour'),
           ('refunds', 'agent', 'senior', 1000, NULL, interval '1 hour');
END;
