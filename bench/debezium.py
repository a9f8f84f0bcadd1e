"""Native capture beside embedded Debezium: the same backlogs, applier and store server, one at a time.

Both stay running, so neither pays for starting and the JVM is warm. A lock holds each back until its turn.
"""

import asyncio
import contextlib
import dataclasses
import statistics
import time
from pathlib import Path

import psutil
import psycopg

from bench.capture_peers import (
    ACCOUNTS,
    FILL_ACCOUNTS,
    SCHEMA,
    Onemoment,
    mark,
    payments,
    servers,
    until_marked,
)
from bench.report import main
from onemoment_cdc import Barriers, Capture
from tests.support.postgres import Databases
from tests.support.postgres import run as run_sql

READERS = ("pgoutput", "debezium")
CHECKSUM = """
SELECT (SELECT sum(hashtext(a::text)) FROM bank.accounts a),
       (SELECT sum(hashtext(t::text)) FROM bank.transactions t)
"""


def loop(times, body):
    each = f"FOR i IN 0..{times - 1} LOOP {body}; COMMIT; END LOOP"
    return f"DO $$ BEGIN SET synchronous_commit = off; {each}; END $$"


def backlogs(rows):
    """Each is a name, the rows that it changes and its SQL."""

    def inserts(first):
        return loop(rows // 100, payments(f"{first} + i * 100", f"{first} + i * 100 + 99"))

    update = "UPDATE bank.accounts SET balance = balance + 1 WHERE id"
    payment = f"{update} = i % {ACCOUNTS} + 1; {payments(f'{2 * rows} + i', f'{2 * rows} + i')}"
    return [
        ("warm-up", rows, inserts(0)),
        ("inserts, 100 a commit", rows, inserts(rows)),
        ("1 insert and 1 update a commit", rows // 2, loop(rows // 4, payment)),
        ("one large update", min(rows, ACCOUNTS), f"{update} <= {rows}"),
    ]


def drain_s(source_url, followers, statement):
    with contextlib.ExitStack() as stack:
        locks = {reader: stack.enter_context(psycopg.connect(followers[reader].url)) for reader in READERS}
        for lock in locks.values():
            lock.execute("SELECT FROM onemoment.watermarks FOR UPDATE")
        run_sql(source_url, statement)
        last = mark(source_url)
        time.sleep(1)  # Both fill their bounded buffers and go quiet.
        seconds = {}
        for reader, lock in locks.items():
            started = time.perf_counter()
            lock.rollback()
            seconds[reader] = until_marked(followers[reader].url, last) - started
            assert run_sql(followers[reader].url, CHECKSUM) == run_sql(source_url, CHECKSUM)
    return seconds


async def barrier_ms(follower, times):
    barriers, taken = Barriers(follower.spec, follower.url, follower.capture), []
    for _ in range(times):
        started = time.perf_counter()
        assert await barriers.cross(60_000)
        taken.append(time.perf_counter() - started)
    await barriers.close()
    return round(statistics.median(taken) * 1000, 1)


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024)


def run(quick: bool) -> dict:
    results = {"rows_per_s": {}, "barrier_median_ms": {}, "peak_mb": {}}
    with servers() as (source, store), Databases(source) as sources, Databases(store) as stores:
        source_url = sources.empty()
        run_sql(source_url, f"{SCHEMA}; {FILL_ACCOUNTS}; ANALYZE")
        followers = {reader: Onemoment(source_url, stores) for reader in READERS}
        with contextlib.ExitStack() as stack:
            for reader, follower in followers.items():
                follower.spec = dataclasses.replace(follower.spec, reader=reader)
                follower.capture = stack.enter_context(Capture(follower.spec, follower.url))
                follower.until_copied()
            for name, rows, statement in backlogs(20_000 if quick else 100_000):
                seconds = drain_s(source_url, followers, statement)
                if name != "warm-up":
                    rates = {reader: round(rows / taken) for reader, taken in seconds.items()}
                    results["rows_per_s"][name] = rates | {
                        "ratio": round(rates["pgoutput"] / rates["debezium"], 1)
                    }
            for reader, follower in followers.items():
                results["barrier_median_ms"][reader] = asyncio.run(barrier_ms(follower, 50 if quick else 200))
                process = psutil.Process(follower.capture.pid)
                results["peak_mb"][reader] = peak_mb(process)
                for engine in process.children():
                    results["peak_mb"]["debezium's JVM"] = peak_mb(engine)
    return results


if __name__ == "__main__":
    main("debezium", run)
