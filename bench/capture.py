"""Capture beside CREATE SUBSCRIPTION: throughput on a backlog, and commit-to-visible latency.

Both follow the same source into the same store server, with the same indexes and fsync on, one at a time.
"""

import asyncio
import os
import signal
import statistics
import subprocess
import tempfile
import time

import psycopg

from bench.capture_peers import ACCOUNTS, both_followers, mark, payments, until_marked
from bench.report import main
from onemoment_cdc import Barriers, Capture
from tests.support.postgres import run as run_sql
from tests.support.postgres import value

COMMITS_PER_S = 1000
CHECKSUM = """
SELECT (SELECT sum(hashtext(a::text)) FROM bank.accounts a),
       (SELECT sum(hashtext(t::text)) FROM bank.transactions t)
"""
PAYMENT = f"""
\\set account random(1, {ACCOUNTS})
WITH paid AS (UPDATE bank.accounts SET balance = balance + 12.50 WHERE id = :account)
INSERT INTO bank.transactions VALUES (nextval('ids'), :account, 12.50, 'merchant 7', clock_timestamp());
"""
# Polls inside the store, so that the observer costs both followers the same and little. Each payment is timed
# from just before its commit.
OBSERVER = """
-- Held to the index: a scan of the table at each poll would take longer than what is measured.
CREATE FUNCTION observe(seconds float8) RETURNS SETOF float8 LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    ending timestamptz := clock_timestamp() + make_interval(secs => seconds);
    seen bigint := (SELECT max(id) FROM bank.transactions);
    arrived record;
BEGIN
    WHILE clock_timestamp() < ending LOOP
        FOR arrived IN SELECT id, created_at FROM bank.transactions WHERE id > seen ORDER BY id LOOP
            seen := arrived.id;
            RETURN NEXT extract(epoch FROM clock_timestamp() - arrived.created_at) * 1000;
        END LOOP;
        PERFORM pg_sleep(0.001);
    END LOOP;
END $$"""


def backlogs(rows):
    """Each is a name, the rows that it changes and its SQL, given the first free payment id."""

    def loop(times, body):
        return f"""DO $$ BEGIN
            SET synchronous_commit = off;
            FOR i IN 0..{times - 1} LOOP {body}; COMMIT; END LOOP;
        END $$"""

    def small(first):
        account = f"i::bigint * 7919 % {ACCOUNTS} + 1"
        return loop(
            rows // 4,
            f"UPDATE bank.accounts SET balance = balance + 1 WHERE id = {account};"
            f"INSERT INTO bank.transactions VALUES ({first} + i, {account}, 1, 'merchant 7', now())",
        )

    return [
        (
            "inserts, 100 a commit",
            rows,
            lambda first: loop(rows // 100, payments(f"{first} + i * 100", f"{first} + i * 100 + 99")),
        ),
        ("payments: 1 insert and 1 update a commit", rows // 2, small),
        ("one update of every account", ACCOUNTS, lambda _: "UPDATE bank.accounts SET balance = balance + 1"),
    ]


def drain_s(source_url, follower, last_mark):
    """From when the source starts sending to when the last row is visible."""
    run_sql(follower.url, "CHECKPOINT")
    follower.start()
    with psycopg.connect(source_url, autocommit=True) as source:
        sending = "SELECT 1 FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')"
        while not source.execute(sending).fetchone():
            time.sleep(0.002)
    started = time.perf_counter()
    seconds = until_marked(follower.url, last_mark) - started
    assert run_sql(follower.url, CHECKSUM) == run_sql(source_url, CHECKSUM)
    return seconds


def settle(source_url, follower):
    """Stop with the slot moved on, so that the next start does not decode old WAL again."""
    run_sql(source_url, "CHECKPOINT")
    written = value(source_url, "SELECT redo_lsn::text FROM pg_control_checkpoint()")
    behind = "SELECT 1 FROM pg_replication_slots WHERE active AND restart_lsn < %s::pg_lsn"
    deadline = time.monotonic() + 5
    while run_sql(source_url, behind, [written]) and time.monotonic() < deadline:
        run_sql(source_url, "CHECKPOINT")
        mark(source_url)
        time.sleep(0.1)


def throughput(source_url, followers, rows, rounds):
    results = {}
    for name, changed, backlog in backlogs(rows):
        rates = {follower.name: [] for follower in followers}
        for turn in range(rounds):
            run_sql(
                source_url,
                backlog(value(source_url, "SELECT coalesce(max(id), 0) + 1 FROM bank.transactions")),
            )
            last_mark = mark(source_url)
            for follower in followers[:: -1 if turn % 2 else 1]:
                rates[follower.name].append(changed / drain_s(source_url, follower, last_mark))
                settle(source_url, follower)
                follower.stop()
        medians = {f"{who}_rows_per_s": round(statistics.median(found)) for who, found in rates.items()}
        ratio = medians["onemoment_rows_per_s"] / medians["subscription_rows_per_s"]
        results[name] = {**medians, "ratio": round(ratio, 2)}
    return results


def percentiles(samples_ms):
    cuts = statistics.quantiles(samples_ms, n=100)
    return {"p50_ms": round(cuts[49], 2), "p99_ms": round(cuts[98], 2)}


def visibility(source_url, programs, followers, seconds, rounds):
    next_id = value(source_url, "SELECT max(id) + 1 FROM bank.transactions")
    run_sql(source_url, f"CREATE SEQUENCE ids START {next_id}")
    samples = {follower.name: [] for follower in followers}
    for follower in followers:
        run_sql(follower.url, OBSERVER)
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(PAYMENT)
        script.flush()
        load = [programs / "pgbench", "-n", "-M", "prepared", "-c", "4", "-R", str(COMMITS_PER_S)]
        for follower in followers * rounds:
            follower.start()
            until_marked(follower.url, mark(source_url))
            command = [*load, "-T", str(seconds + 1), "-f", script.name, source_url]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL):
                time.sleep(0.5)
                samples[follower.name] += [
                    ms for (ms,) in run_sql(follower.url, f"SELECT observe({seconds})")
                ]
            follower.stop()
    results = {
        who: {**percentiles(found), "seen_per_s": round(len(found) / seconds / rounds)}
        for who, found in samples.items()
    }
    return {
        **results,
        "p99_ratio": round(results["onemoment"]["p99_ms"] / results["subscription"]["p99_ms"], 2),
    }


async def barriers(source_url, follower, count):
    follower.start()
    until_marked(follower.url, mark(source_url))
    results = {}
    for where, capture in (("in the leader", follower.capture), ("in another process", None)):
        crossing, samples = Barriers(follower.spec, follower.url, capture), []
        for _ in range(count):
            started = time.perf_counter()
            assert await crossing.cross(10_000)
            samples.append((time.perf_counter() - started) * 1000)
        await crossing.close()
        results[where] = percentiles(samples)
    follower.stop()
    return results


def takeover(source_url, follower, times):
    """From freezing the leader to the next commit being visible."""
    seconds = []
    for _ in range(times):
        with Capture(follower.spec, follower.url) as leader:
            until_marked(follower.url, mark(source_url))
            with Capture(follower.spec, follower.url):
                os.kill(leader.pid, signal.SIGSTOP)
                started = time.perf_counter()
                seconds.append(until_marked(follower.url, mark(source_url)) - started)
            os.kill(leader.pid, signal.SIGCONT)
    return {"from a frozen leader": {"slowest_s": round(max(seconds), 2)}}


def run(quick: bool) -> dict:
    rounds = 1 if quick else 3
    with both_followers() as (source_url, programs, followers):
        return {
            "throughput": throughput(source_url, followers, 60_000 if quick else 150_000, rounds),
            "commit_to_visible": visibility(source_url, programs, followers, 3 if quick else 5, rounds),
            "barrier": asyncio.run(barriers(source_url, followers[0], 300 if quick else 2000)),
            "takeover": takeover(source_url, followers[0], rounds),
        }


if __name__ == "__main__":
    main("capture", run)
