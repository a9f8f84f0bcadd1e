"""Native capture beside embedded Debezium: the same backlogs, applier and store server, one at a time.

Both stay running, so neither pays for starting and the JVM is warm. A lock holds each back until its turn.
"""

import asyncio
import contextlib
import dataclasses
import statistics
import time

import psutil
import psycopg

from bench.backlogs import assert_arrived, backlogs, next_payment
from bench.capture_peers import ACCOUNTS, INDEX, SCHEMA, Onemoment, fill_accounts, mark, servers, until_marked
from bench.load import peak_mb
from bench.report import main
from onemoment_cdc import Barriers, Capture
from tests.support.postgres import Databases
from tests.support.postgres import run as run_sql

READERS = ("pgoutput", "debezium")


def drain_s(source_url, followers, backlog):
    with contextlib.ExitStack() as stack:
        locks = {reader: stack.enter_context(psycopg.connect(followers[reader].url)) for reader in READERS}
        for lock in locks.values():
            lock.execute("SELECT FROM onemoment.watermarks FOR UPDATE")
        first_payment = next_payment(source_url)
        run_sql(source_url, backlog.sql(first_payment))
        last = mark(source_url)
        time.sleep(1)  # Both fill their bounded buffers and go quiet.
        seconds = {}
        for reader, lock in locks.items():
            started = time.perf_counter()
            lock.rollback()
            seconds[reader] = until_marked(followers[reader].url, last) - started
            assert_arrived(source_url, followers[reader].url, first_payment)
    return seconds


async def barrier_ms(follower, times):
    barriers, taken = Barriers(follower.spec, follower.url, follower.capture), []
    for _ in range(times):
        started = time.perf_counter()
        assert await barriers.cross(60_000)
        taken.append(time.perf_counter() - started)
    await barriers.close()
    return round(statistics.median(taken) * 1000, 1)


def run(quick: bool) -> dict:
    results = {"rows_per_s": {}, "barrier_median_ms": {}, "peak_mb": {}}
    with servers() as (source, store), Databases(source) as sources, Databases(store) as stores:
        source_url = sources.empty()
        run_sql(source_url, f"{SCHEMA}; {fill_accounts(ACCOUNTS)}; ANALYZE")
        followers = {reader: Onemoment(source_url, stores) for reader in READERS}
        with contextlib.ExitStack() as stack:
            for reader, follower in followers.items():
                follower.spec = dataclasses.replace(follower.spec, reader=reader)
                follower.capture = stack.enter_context(Capture(follower.spec, follower.url))
                follower.until_copied()
                run_sql(follower.url, INDEX)
            measured = backlogs(20_000 if quick else 100_000, ACCOUNTS)
            drain_s(source_url, followers, measured[0])  # Warms up.
            for backlog in measured:
                seconds = drain_s(source_url, followers, backlog)
                rates = {reader: round(backlog.rows / taken) for reader, taken in seconds.items()}
                ratio = round(rates["pgoutput"] / rates["debezium"], 1)
                results["rows_per_s"][backlog.name] = rates | {"ratio": ratio}
            for reader, follower in followers.items():
                results["barrier_median_ms"][reader] = asyncio.run(barrier_ms(follower, 50 if quick else 200))
                process = psutil.Process(follower.capture.pid)
                results["peak_mb"][reader] = peak_mb(process.pid)
                for engine in process.children():
                    results["peak_mb"]["debezium's JVM"] = peak_mb(engine.pid)
    return results


if __name__ == "__main__":
    main("debezium", run)
