"""Pooled connections to the store, and calls to its functions in one round trip."""

import asyncio
import contextlib
import functools
import time
import weakref
from collections.abc import AsyncIterator, Mapping
from typing import Any

import psycopg
from psycopg import pq
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from onemoment import exact_json
from onemoment.errors import OnemomentError
from onemoment.limits import Limits
from onemoment.store.one_value import fetch_value

Connection = psycopg.AsyncConnection[Any]
_PROBE_AFTER_S = 1.0
_WARM_S = 10
_SET_ALL = "SELECT set_config(key, value, %s) FROM jsonb_each_text(%s)"


def store_error(error: psycopg.Error) -> OnemomentError:
    """The error as callers should see it."""
    state, message = error.sqlstate or "", error.diag.message_primary or ""
    if state.startswith("OM"):
        code, _, cause = message.partition(": ")
        return OnemomentError(code, cause, error.diag.message_hint or "", status=int(state[2:]))
    if state in ("57014", "55P03"):
        hint = "Try again. If it recurs, give the project's queries an index."
        return OnemomentError("statement_timeout", "The store took too long.", hint, status=503)
    if state.startswith(("22", "54")) or isinstance(error, psycopg.DataError):
        message = f"A value could not be used: {message or error}."
        return OnemomentError("invalid_parameter", message, "Correct it and call again.")
    if isinstance(error, psycopg.OperationalError) and not state.startswith(("40", "55")):
        hint = "Try again. If it lasts, check that the store's server is running."
        return OnemomentError("store_unreachable", "The store does not answer.", hint, status=503)
    hint = "Run onemoment validate: a table may have changed under the project."
    return OnemomentError("statement_failed", f"A statement failed: {message or error}.", hint, status=500)


class Pool:
    """Connections that share settings.

    A direct connection takes them once. Behind a pooler such as PgBouncer a session is not ours to
    change, so each call takes them for its own transaction.

    A pool for `calls_only` prepares its calls, which a cursor's rollback would discard. It also reuses the
    connection freed last, whose backend is still in the processor's caches; psycopg would take turns.
    """

    def __init__(
        self,
        url: str,
        limits: Limits,
        isolation: str,
        settings: Mapping[str, str] = {},
        *,
        calls_only: bool = False,
    ) -> None:
        self._calls_only = calls_only
        self._prepared: weakref.WeakKeyDictionary[Connection, dict[bytes, bytes]] = (
            weakref.WeakKeyDictionary()
        )
        self._url = url
        self._limits = limits
        self._isolation = isolation
        self._settings = {
            "statement_timeout": str(limits.statement_timeout_ms),
            "search_path": "public",
            **settings,
        }
        self._answered_at = 0.0
        self._warm: list[Connection] = []  # Empty while anyone waits.
        self._waiting = 0
        self._cool_at = time.monotonic() + _WARM_S
        self.connections: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            url,
            kwargs={
                "autocommit": True,
                "client_encoding": "UTF8",
                "connect_timeout": 5,
                "prepare_threshold": None,
            },
            configure=self._configure,
            min_size=1,
            max_size=limits.pool_size,
            reconnect_timeout=_PROBE_AFTER_S,  # Start over often, or back-off would outlast the outage.
            open=False,
        )

    async def _configure(self, connection: Connection) -> None:
        cursor = await connection.execute("SELECT pg_backend_pid()")
        if await cursor.fetchone() == (connection.info.backend_pid,):
            settings = self._settings | {"default_transaction_isolation": self._isolation}
            await connection.execute(_SET_ALL, [False, exact_json.dumps(settings).decode()])
            connection.prepare_threshold = 1
            if self._calls_only:
                self._prepared[connection] = {}

    async def _take(self) -> Connection:
        deadline = time.monotonic() + self._limits.pool_timeout_ms / 1000
        while (left_s := deadline - time.monotonic()) > 0:
            if self._warm:
                return self._warm.pop()
            # Waiting again means going to the back of the queue, so only a silent pool is given up on early.
            is_busy = time.monotonic() - self._answered_at < _PROBE_AFTER_S
            self._waiting += 1
            try:
                with contextlib.suppress(PoolTimeout):
                    return await self.connections.getconn(left_s if is_busy else min(left_s, _PROBE_AFTER_S))
            finally:
                self._waiting -= 1
            if time.monotonic() - self._answered_at > _PROBE_AFTER_S:
                await (await psycopg.AsyncConnection.connect(self._url, connect_timeout=5)).close()
                self._answered_at = time.monotonic()
        raise OnemomentError("overloaded", "No connection to the store came free.", "Try again.", status=503)

    async def _give_back(self, connection: Connection) -> None:
        if connection.broken:
            self._answered_at = 0.0
        is_sound = connection.pgconn.transaction_status == pq.TransactionStatus.IDLE
        if not (self._calls_only and is_sound) or self._waiting:
            await self.connections.putconn(connection)
            return
        self._warm.append(connection)
        if time.monotonic() > self._cool_at:
            await self._cool()

    async def _cool(self) -> None:
        """Let the pool see them now and then, so that it can retire the old and the spare."""
        self._cool_at = time.monotonic() + _WARM_S
        while self._warm:
            await self.connections.putconn(self._warm.pop())

    async def close(self) -> None:
        self._calls_only = False  # A call that is still running hands its connection to the closed pool.
        await self._cool()
        await self.connections.close()

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            connection = await self._take()
            try:
                yield connection
            finally:
                await self._give_back(connection)
        except psycopg.Error as error:
            raise store_error(error) from error

    async def call(self, function: str, *arguments: object) -> bytes:
        """SELECT onemoment.<function>(...), each argument as jsonb. Gives its JSON.

        A call whose connection was lost is sent again, so the function must be safe to repeat.
        """
        query = _call_query(function, len(arguments))
        try:
            values = [exact_json.dumps(argument) for argument in arguments]
        except (UnicodeError, RecursionError) as error:
            raise OnemomentError(
                "invalid_parameter", "A value is not valid JSON text.", "Correct it."
            ) from error
        tries_left = self._limits.pool_size + 1  # A restart of the store kills each pooled connection.
        while True:
            async with self.connection() as connection:
                try:
                    reply = await self._run(connection, query, values)
                except psycopg.Error:
                    tries_left -= 1
                    if not (connection.broken and tries_left):
                        raise
                else:
                    self._answered_at = time.monotonic()
                    return reply

    async def _run(self, connection: Connection, query: bytes, values: list[bytes]) -> bytes:
        if connection.prepare_threshold is not None:
            return await fetch_value(connection, query, values, self._prepared.get(connection))
        async with connection.transaction():
            await connection.execute(f"SET TRANSACTION ISOLATION LEVEL {self._isolation}".encode())
            await connection.execute(_SET_ALL, [True, exact_json.dumps(self._settings).decode()])
            return await fetch_value(connection, query, values)


@functools.cache
def _call_query(function: str, count: int) -> bytes:
    return f"SELECT onemoment.{function}({', '.join(f'${n + 1}' for n in range(count))})".encode()


class Store:
    """Three pools, so that actions queueing on a subject can starve neither contexts nor the rest."""

    def __init__(self, url: str, limits: Limits) -> None:
        self.url = url
        # A receipt lost in a crash only costs its holder a new read, so contexts do not wait for the disk.
        self.contexts = Pool(url, limits, "repeatable read", {"synchronous_commit": "off"}, calls_only=True)
        self.actions = Pool(url, limits, "read committed", calls_only=True)
        self._general = Pool(url, limits, "read committed")
        self.pool = self._general.connections
        self.connection = self._general.connection
        self.call = self._general.call

    async def __aenter__(self) -> "Store":
        for pool in (self.contexts, self.actions, self._general):
            await pool.connections.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(pool.close() for pool in (self.contexts, self.actions, self._general)))
