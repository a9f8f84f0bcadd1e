-- name: earlier
SELECT task, answer, created_at
FROM onemoment.agent_runs
WHERE agent = %(agent)s AND conversation = %(conversation)s
ORDER BY created_at DESC
LIMIT %(count)s;

-- name: start
INSERT INTO onemoment.agent_runs (id, agent, conversation, channel, sender, task, status, checkpoint, lease, lease_until)
VALUES (%(id)s, %(agent)s, %(conversation)s, %(channel)s, %(sender)s, %(task)s, 'running', %(checkpoint)s::jsonb,
        %(lease)s, clock_timestamp() + %(lease_ms)s * interval '1 millisecond');

-- name: save
-- The lease fences off a process that stalled, and a run that was erased under its driver.
UPDATE onemoment.agent_runs
SET status = %(status)s, exit = %(exit)s, answer = %(answer)s, checkpoint = %(checkpoint)s::jsonb,
    passes = %(passes)s, tokens = %(tokens)s, cost_usd = %(cost_usd)s, elapsed_ms = %(time_ms)s,
    updated_at = clock_timestamp(), lease = CASE WHEN %(status)s = 'running' THEN lease END
WHERE id = %(id)s AND lease = %(lease)s;

-- name: renew
UPDATE onemoment.agent_runs
SET lease_until = clock_timestamp() + %(lease_ms)s * interval '1 millisecond'
WHERE id = %(id)s AND lease = %(lease)s;

-- name: claim
-- Only the run as it was read: if it has moved on since, its open approval may be a newer one.
UPDATE onemoment.agent_runs
SET status = 'running', lease = %(lease)s, updated_at = clock_timestamp(),
    lease_until = clock_timestamp() + %(lease_ms)s * interval '1 millisecond'
WHERE id = %(id)s AND updated_at = %(updated_at)s
  AND (status = 'waiting' OR status = 'running' AND lease_until < clock_timestamp());

-- name: resumable
SELECT r.id
FROM onemoment.agent_runs r
WHERE r.agent = %(agent)s AND r.status <> 'ended' AND r.checkpoint IS NOT NULL
  AND CASE r.status
        WHEN 'running' THEN r.lease_until < clock_timestamp()
        ELSE NOT EXISTS (SELECT FROM onemoment.agent_approvals a WHERE a.run_id = r.id AND a.decision IS NULL)
      END
ORDER BY r.created_at
LIMIT %(count)s;

-- name: run
SELECT r.id, r.agent, r.status, r.exit, r.answer, r.passes, r.tokens, r.cost_usd, r.elapsed_ms, r.updated_at,
       CASE WHEN %(whole)s THEN r.checkpoint::text END AS checkpoint, e.reason,
       (SELECT a.id FROM onemoment.agent_approvals a
        WHERE a.run_id = r.id AND a.decision IS NULL AND r.status = 'waiting') AS approval
FROM onemoment.agent_runs r LEFT JOIN onemoment.agent_escalations e ON e.run_id = r.id
WHERE r.id = %(id)s;

-- name: step
INSERT INTO onemoment.agent_steps
    (run_id, number, pass, kind, name, outcome, input, output, receipt, action_id, as_of, tokens, cost_usd)
VALUES (%(id)s, %(number)s, %(pass)s, %(kind)s, %(name)s, %(outcome)s, %(input)s::jsonb, %(output)s::jsonb,
        %(receipt)s, %(action_id)s, %(as_of)s, %(tokens)s, %(cost_usd)s);

-- name: ask
INSERT INTO onemoment.agent_approvals (id, run_id, tool, arguments, receipt, quote, effect)
VALUES (%(id)s, %(run_id)s, %(tool)s, %(arguments)s::jsonb, %(receipt)s, %(quote)s, %(effect)s::jsonb);

-- name: approvals
SELECT a.id, a.run_id, a.tool, a.arguments::text, a.receipt, a.quote, a.effect::text, a.decision, a.decided_by, a.note,
       (r.checkpoint -> 'served' -> a.receipt)::text AS reads
FROM onemoment.agent_approvals a JOIN onemoment.agent_runs r ON r.id = a.run_id
WHERE a.id = %(id)s::uuid OR %(id)s::uuid IS NULL AND a.decision IS NULL AND r.status = 'waiting'
ORDER BY a.created_at
LIMIT %(count)s;

-- name: decide
UPDATE onemoment.agent_approvals
SET decision = %(decision)s, decided_by = %(by)s, decided_at = clock_timestamp(), note = %(note)s
WHERE id = %(id)s AND decision IS NULL;

-- name: escalate
INSERT INTO onemoment.agent_escalations (run_id, exit, reason) VALUES (%(id)s, %(exit)s, %(reason)s);

-- name: vector_schema
SELECT extnamespace::regnamespace::text AS schema FROM pg_extension WHERE extname = 'vector';

-- name: remember
WITH forgotten AS (
    DELETE FROM onemoment.agent_memories
    WHERE agent = %(agent)s AND sender = %(sender)s
      AND (text = %(text)s OR id IN (
          SELECT id FROM onemoment.agent_memories
          WHERE agent = %(agent)s AND sender = %(sender)s AND text <> %(text)s
          ORDER BY created_at DESC OFFSET %(kept_max)s - 1))
)
INSERT INTO onemoment.agent_memories (id, agent, sender, run_id, text, embedding)
VALUES (gen_random_uuid(), %(agent)s, %(sender)s, %(run_id)s, %(text)s, %(embedding)s::real[]);

-- name: recall
-- An exact scan: one sender has few memories. Those of another width came from another model.
SELECT text, created_at
FROM onemoment.agent_memories
WHERE agent = %(agent)s AND sender = %(sender)s AND cardinality(embedding) = cardinality(%(embedding)s::real[])
ORDER BY embedding::{schema}.vector OPERATOR({schema}.<=>) %(embedding)s::real[]::{schema}.vector, created_at DESC
LIMIT %(count)s;
