-- No budgets. The project's own functions run after these, and replace this one.
CREATE OR REPLACE FUNCTION state.budgets()
RETURNS TABLE (budget text, subject_kind text, subject_id text, amount_max numeric, count_max integer, period interval)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT NULL, NULL, NULL, NULL::numeric, NULL::integer, NULL::interval WHERE false;
END;

CREATE OR REPLACE FUNCTION state.budgets_left(subject_kind text, subject_id text, clock timestamptz)
RETURNS TABLE (budget text, period interval, amount_left numeric, count_left integer) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT b.budget, b.period, b.amount_max - spent.amount, b.count_max - spent.count::integer
    FROM (
        -- A budget's rows for this very subject replace its rows for the whole kind.
        SELECT d.*, rank() OVER (PARTITION BY d.budget ORDER BY d.subject_id NULLS LAST) AS precedence
        FROM state.budgets() d
        WHERE d.subject_kind = budgets_left.subject_kind
          AND (d.subject_id IS NULL OR d.subject_id = budgets_left.subject_id)
    ) b, LATERAL (
        SELECT coalesce(sum(s.amount), 0) AS amount, count(*) AS count FROM state.spending s
        WHERE s.subject_kind = budgets_left.subject_kind AND s.subject_id = budgets_left.subject_id
          AND s.budget = b.budget AND s.spent_at > coalesce(clock - b.period, '-infinity')
    ) spent
    WHERE onemoment.assert_locked(budgets_left.subject_kind, budgets_left.subject_id) AND b.precedence = 1;
END;

-- NULL if the subject can spend that much. A budget that is not declared allows nothing.
CREATE OR REPLACE FUNCTION state.why_not_spend(
    subject_kind text, subject_id text, budget text, amount numeric, clock timestamptz)
RETURNS text LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE
        WHEN (amount >= 0) IS NOT true THEN 'The amount must be zero or more.'
        WHEN count(*) = 0 THEN format('state.budgets() has no budget "%s" for %s %s.', why_not_spend.budget, subject_kind, subject_id)
        ELSE min(format('The budget "%s" of %s %s', l.budget, subject_kind, subject_id) || CASE
            WHEN l.count_left < 1 THEN ' has been used as often as it allows'
            WHEN l.amount_left < amount THEN format(' has only %s left', greatest(l.amount_left, 0)) END
            || coalesce(' over ' || l.period, '') || '.') END
    FROM state.budgets_left(subject_kind, subject_id, clock) l WHERE l.budget = why_not_spend.budget;
END;

CREATE OR REPLACE FUNCTION state.can_spend(
    subject_kind text, subject_id text, budget text, amount numeric, clock timestamptz)
RETURNS boolean LANGUAGE sql STABLE
RETURN state.why_not_spend(subject_kind, subject_id, budget, amount, clock) IS NULL;

CREATE OR REPLACE FUNCTION state.spend(subject_kind text, subject_id text, budget text, amount numeric DEFAULT 0)
RETURNS TABLE (amount_left numeric, count_left integer) LANGUAGE sql
BEGIN ATOMIC
    SELECT onemoment.require(why IS NULL, why)
    FROM state.why_not_spend(subject_kind, subject_id, budget, amount, onemoment.action_clock()) why;
    INSERT INTO state.spending (subject_kind, subject_id, budget, amount, agent, action_id, spent_at)
    VALUES (subject_kind, subject_id, budget, amount, onemoment.agent(), onemoment.action_id(), onemoment.action_clock());
    SELECT min(l.amount_left), min(l.count_left)
    FROM state.budgets_left(subject_kind, subject_id, onemoment.action_clock()) l WHERE l.budget = spend.budget;
END;
