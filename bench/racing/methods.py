"""Ways to guard a write. Each reads, and gives a function that later writes and says whether it did.

The peers work on the source itself, so they never see stale data. A row's version is its xmin.
"""

import json

import psycopg

from onemoment.core import Attempt, Caller, Read

TRIES_MAX = 20


async def one(connection, query, values):
    return (await (await connection.execute(query, values)).fetchone())[0]


class NoGuard:
    name = "no guard"
    isolation = psycopg.IsolationLevel.READ_COMMITTED  # Of every writer, not only the agent.
    overlap_s = 60  # The longest that a rival is held, waiting for the second agent to finish or to block.

    def sees(self, decision):
        return "SELECT 1"

    async def allows(self, connection, decision, values):
        return True

    async def read(self, connection, decision, race):
        seen = await one(connection, f"SELECT seen::text FROM ({self.sees(decision)}) seen", race)

        async def write():
            for tries_left in reversed(range(TRIES_MAX)):
                try:
                    async with connection.transaction():
                        if allowed := await self.allows(connection, decision, race | {"seen": seen}):
                            await connection.execute(decision.writes, race)
                except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected):
                    if not tries_left:
                        raise
                else:
                    return bool(allowed)
            return False

        return write


class Version(NoGuard):
    """As UPDATE ... WHERE version = :seen, on every row that is updated."""

    name = "version check"

    def sees(self, decision):
        return decision.versions

    def also(self, decision):
        return "true"

    async def allows(self, connection, decision, values):
        locked = f"{decision.versions} FOR NO KEY UPDATE"
        query = f"SELECT found::text = %(seen)s AND {self.also(decision)} FROM ({locked}) found"
        return await one(connection, query, values)


class VersionAndRules(Version):
    """The same statement, with every rule as a subquery."""

    name = "version + NOT EXISTS"

    def also(self, decision):
        return decision.rules


class Serializable(NoGuard):
    """Every rule, then the writes, tried again after a serialization failure."""

    name = "one SERIALIZABLE write"
    isolation = psycopg.IsolationLevel.SERIALIZABLE

    async def allows(self, connection, decision, values):
        return await one(connection, f"SELECT {decision.rules}", values)


class LockAndRecheck(NoGuard):
    """What onemoment does at a source, written out for each action."""

    name = "lock and recheck, by hand"

    def sees(self, decision):
        return decision.facts

    async def allows(self, connection, decision, values):
        await connection.execute(decision.locks, values)
        query = f"SELECT found::text = %(seen)s AND {decision.rules} FROM ({decision.facts}) found"
        return await one(connection, query, values)


class Onemoment:
    """The example project as it ships, behind real capture."""

    name = "onemoment"
    overlap_s = 0.1  # Its second agent queues in the store, and so is never seen to block at the source.
    isolation = psycopg.IsolationLevel.READ_COMMITTED

    def __init__(self, core, example):
        self._core = core
        self._bound = example.bound

    async def read(self, _connection, decision, race):
        def given(params):
            return {name: race[value] for name, value in params.items()}

        caller = Caller(f"agent {race['target']}", None, dict.fromkeys(self._bound, race["customer"]))
        reads = [Read(context, given(params)) for context, params in decision.reads.items()]
        receipt = json.loads(await self._core.read_many(caller, reads))["receipt"]
        attempt = Attempt(decision.action, receipt, given(decision.params))
        if self._core.project.actions[decision.action].effects:
            await self._core.confirm(caller, json.loads(await self._core.quote(caller, attempt))["quote"])

        async def write():
            for _ in range(TRIES_MAX):
                reply = json.loads(await self._core.act(caller, attempt))
                if reply["outcome"] != "pending" and not (reply["refusal"] or {}).get("retryable"):
                    break
            return reply["outcome"] == "committed"

        return write


PEERS = (NoGuard(), Version(), VersionAndRules(), Serializable(), LockAndRecheck())
