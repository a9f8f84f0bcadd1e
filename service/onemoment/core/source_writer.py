"""Carries intents to their sources, and their outcomes back to the ledger, through any crash."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool

from onemoment import exact_json
from onemoment.compiler.source_plans import SourcePlan
from onemoment.core.catch_up import CatchUp
from onemoment.core.crash_points import crash_point
from onemoment.core.source_transaction import (
    MARKER_TABLE,
    Json,
    SourceWork,
    claim_and_run,
    look_on,
    settings_sql,
)
from onemoment.errors import OnemomentError
from onemoment.limits import Limits
from onemoment.project.model import Source
from onemoment.store.pools import Connection, Store

log = logging.getLogger(__name__)

_RECOVERY_INTERVAL_S = 0.5
_PRUNE_INTERVAL_S = 3600
_DUE = """
SELECT onemoment.intent_reply(intents)::text FROM onemoment.intents
WHERE source = %s AND (settled OR deadline < now())
"""
_PRUNE = "DELETE FROM onemoment.applied_actions WHERE at < now() - interval '7 days' AND id <> ALL (%s)"
_TRY_MARKERS = """
INSERT INTO onemoment.applied_actions SELECT * FROM onemoment.applied_actions WHERE false;
UPDATE onemoment.applied_actions SET outcome = outcome WHERE false
"""


def prepare_source(source: Source) -> None:
    """Create the marker table if it is missing. Raises psycopg.OperationalError if the source is down."""
    with psycopg.connect(source.url, connect_timeout=5) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('onemoment'), hashtext('marker'))")
        try:
            if connection.execute("SELECT to_regclass('onemoment.applied_actions')").fetchone() == (None,):
                connection.execute(MARKER_TABLE)
            # Without these rights an intent could be neither applied nor abandoned.
            connection.execute(_TRY_MARKERS)
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction) as error:
            raise OnemomentError(
                "marker_table_missing",
                f'An action writes to "{source.name}", where the marker table cannot be made or written:'
                f" {error.diag.message_primary}.",
                f"Run this on its primary, and grant the role all on the schema and table:{MARKER_TABLE};",
            ) from error


class SourceWriter:
    def __init__(
        self,
        store: Store,
        sources: Mapping[str, Source],
        plans: Mapping[str, SourcePlan],
        catch_up: CatchUp,
        limits: Limits,
        time_zone: str | None,
    ) -> None:
        self._store = store
        self._sources = sources
        self._plans = plans
        self._catch_up = catch_up
        self._limits = limits
        self._settings = settings_sql(limits, time_zone)
        self._pools: dict[tuple[str, str], AsyncConnectionPool[Connection]] = {}
        self._running: dict[str, asyncio.Task[bytes | None]] = {}

    async def complete(self, intent: Json) -> bytes:
        """The reply to the intent: its real outcome, or `pending` if the source gave no answer in time.

        The work goes on if the caller hangs up.
        """
        task = self._running.get(intent["id"])
        if task is None:
            task = self._running[intent["id"]] = asyncio.create_task(self._carry(intent))
            task.add_done_callback(lambda _: self._running.pop(intent["id"]))
        timeout_s = (self._limits.source_write_timeout_ms + self._limits.catch_up_timeout_ms) / 1000
        await asyncio.wait([task], timeout=timeout_s)
        if task.done() and (reply := task.result()):
            return reply
        pending = {
            "outcome": "pending",
            "action_id": intent["id"],
            "action": intent["action"],
            "repeated": False,
        }
        return exact_json.dumps(pending | dict.fromkeys(("result", "effect", "quote", "refusal", "context")))

    async def recover(self, source: str) -> None:
        """Settle the intents that nobody is carrying any more."""
        pruned_at = time.monotonic()
        while True:
            async with self._store.connection() as store:
                due = await (await store.execute(_DUE, [source])).fetchall()
            await asyncio.gather(*(self.complete(exact_json.loads(row[0])["intent"]) for row in due))
            if (source, "writes") in self._pools and time.monotonic() - pruned_at > _PRUNE_INTERVAL_S:
                pruned_at = time.monotonic()
                async with self._store.connection() as store:
                    open_ids = await (await store.execute("SELECT id FROM onemoment.intents")).fetchall()
                async with self._pools[source, "writes"].connection() as connection:
                    await connection.execute(_PRUNE, [[row[0] for row in open_ids]])
            await asyncio.sleep(_RECOVERY_INTERVAL_S)

    async def close(self) -> None:
        if self._running:
            _, unfinished = await asyncio.wait(
                self._running.values(), timeout=self._limits.lock_timeout_ms / 1000
            )
            for task in unfinished:
                task.cancel()
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    async def _carry(self, intent: Json) -> bytes | None:
        crash_point("source.after_intent")
        marker = {} if intent["settled"] else await self._outcome_at_source(intent)
        if marker is None:
            return None
        crash_point("source.after_commit")
        # A refusal waits too: its fresh context should show what the source showed.
        mirrored = not await self._catch_up.behind([intent["source"]])
        crash_point("source.before_ledger")
        return await self._store.actions.call("settle", {"id": intent["id"], "mirrored": mirrored}, marker)

    async def _outcome_at_source(self, intent: Json) -> Json | None:
        # The store's check has grown old by its deadline: from then on the write is only looked up.
        plan = None if intent["expired"] else self._plans.get(intent["action"])
        deadline = time.monotonic() + self._limits.source_write_timeout_ms / 1000
        while (left_s := deadline - time.monotonic()) > 0:
            try:
                async with (await self._pool(intent["source"])).connection(left_s) as connection:
                    onlooker = partial(self._look_on, intent["source"])
                    work = SourceWork(connection, plan, intent, self._judge, onlooker).run if plan else None
                    return await claim_and_run(connection, intent["id"], self._settings, work)
            except psycopg.Error as error:
                log.warning(
                    "Source %s gave no answer for action %s: %s",
                    intent["source"],
                    intent["id"],
                    type(error).__name__,
                )
                if isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.InvalidSchemaName):
                    with contextlib.suppress(psycopg.Error):
                        await asyncio.to_thread(prepare_source, self._sources[intent["source"]])
                await asyncio.sleep(0.1)
        return None

    async def _judge(self, intent: Json, found: Json) -> Json | None:
        refusal: Json | None = exact_json.loads(await self._store.call("verdict_at_source", intent, found))
        return refusal

    async def _look_on(self, source: str, query: str, arguments: list[Any]) -> Json | None:
        # From a pool of its own: writers that each waited for a second connection from theirs would deadlock.
        with contextlib.suppress(psycopg.Error):
            pool = await self._pool(source, "onlookers")
            async with pool.connection(self._limits.lock_timeout_ms / 1000) as connection:
                return await look_on(connection, self._settings, query, arguments)
        return None

    async def _pool(self, source: str, use: str = "writes") -> AsyncConnectionPool[Connection]:
        if (source, use) not in self._pools:
            options = {
                "autocommit": True,
                "connect_timeout": 5,
                "prepare_threshold": None,
                "tcp_user_timeout": 10_000,
            }
            self._pools[source, use] = AsyncConnectionPool(
                self._sources[source].url,
                kwargs=options,
                min_size=1,
                max_size=self._limits.pool_size,
                reconnect_timeout=1,
                open=False,
            )
        await self._pools[source, use].open()
        return self._pools[source, use]
