"""Runs one race at a time, in a forced order, and has the oracle judge it."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import psycopg

from bench.racing.cases import Decision
from bench.racing.methods import one

BEFORE = "committed before the action"
DURING = "committed while the action waits for its row"
RIVAL = "a second agent at the same time"

# Lets the benchmark stop a write after its check and before its commit.
GATE = """
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(NEW.id); RETURN NULL; END';
CREATE TRIGGER gate AFTER UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION gate()
"""
_WAITING_FOR = """
WITH waiting AS (SELECT pid, pg_blocking_pids(pid) AS blockers FROM pg_locks WHERE NOT granted),
first AS (SELECT pid FROM waiting WHERE pg_backend_pid() = ANY (blockers))
SELECT count(*) FROM waiting WHERE blockers && (pg_backend_pid() || ARRAY(SELECT pid FROM first))
"""


@dataclass(frozen=True)
class Race:
    decision: Decision
    timing: str
    change: str
    values: dict


@dataclass(frozen=True)
class Verdict:
    harmful: bool
    unsafe: bool
    needless: bool


class Lane:
    def __init__(self, example, method, connections):
        self._example = example
        self._method = method
        self._agent, self._writer, self._observer = connections

    async def run(self, race):
        write = await self._method.read(self._agent, race.decision, race.values)
        return await (self._against_rival if race.timing == RIVAL else self._against_change)(race, write)

    async def _against_change(self, race, write):
        decision, values, example = race.decision, race.values, self._example
        before = await one(self._observer, example.rows, values)
        assert decision.is_allowed(before, values), "A race must start from a sound decision."
        attempt = None
        async with self._writer.transaction():
            if race.timing == DURING:
                await self._writer.execute(
                    f"SELECT FROM {example.table} WHERE id = %(target)s FOR UPDATE", values
                )
            await self._writer.execute(example.changes[race.change], values)
            after = await one(self._writer, example.rows, values)
            if race.timing == DURING:
                attempt = asyncio.create_task(write())
                await self._until_waiting(self._writer, 1, attempt)
                assert not attempt.done(), "The action did not wait for its row."
        harmful = decision.rests_on(before, values) != decision.rests_on(after, values) or not (
            decision.is_allowed(after, values)
        )
        committed = await self._outcome(attempt or write(), decision, values)
        return Verdict(harmful, unsafe=harmful and committed, needless=not harmful and not committed)

    async def _against_rival(self, race, write):
        theirs, has_room = race.decision.rival(race.values)
        their_write = await self._method.read(self._writer, race.decision, theirs)
        async with self._observer.transaction():
            await self._observer.execute("SELECT pg_advisory_xact_lock(%(target)s)", theirs)
            first = asyncio.create_task(their_write())
            await self._until_waiting(self._observer, 1, first)
            second = asyncio.create_task(write())
            await self._until_waiting(self._observer, 2, second, self._method.overlap_s)
        await asyncio.wait([first, second])
        commits = await self._outcome(first, race.decision, theirs)
        commits += await self._outcome(second, race.decision, race.values)
        return Verdict(not has_room, unsafe=commits > 1 + has_room, needless=commits < 1 + has_room)

    async def _until_waiting(self, holder, count, attempt, limit_s=60):
        deadline = time.monotonic() + limit_s
        while not attempt.done() and time.monotonic() < deadline:
            await asyncio.wait([attempt], timeout=0.002)
            if await one(holder, _WAITING_FOR, {}) >= count:
                return

    async def _outcome(self, attempt, decision, values):
        """The data must agree with what the method says it did."""
        committed = await attempt
        assert committed == await one(self._observer, f"SELECT {decision.applied}", values), values
        return committed


@contextlib.asynccontextmanager
async def lane(example, method, url):
    async with contextlib.AsyncExitStack() as stack:
        connections = []
        for _ in range(3):
            opened = psycopg.AsyncConnection.connect(
                url, autocommit=True, cursor_factory=psycopg.AsyncClientCursor
            )
            connections.append(await stack.enter_async_context(await opened))
        for connection in connections[:2]:
            await connection.set_isolation_level(method.isolation)
        yield Lane(example, method, connections)
