"""Waits until the store holds all that a source had committed."""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from onemoment_cdc.capture import Capture
from onemoment_cdc.connections import with_defaults
from onemoment_cdc.errors import first_line
from onemoment_cdc.plugins import dialect_for, is_mysql
from onemoment_cdc.positions import parse_position
from onemoment_cdc.postgres.connection import SETTINGS, barrier_query
from onemoment_cdc.protocols import Dialect
from onemoment_cdc.reporting import POSITION
from onemoment_cdc.specs import SourceSpec
from onemoment_cdc.store.records import SQL

SEND_TIMEOUT_S = 5.0
RETRY_DELAY_S = 0.05
POLL_INTERVAL_MIN_S = 0.001
POLL_INTERVAL_MAX_S = 0.025
_PIPE_BYTES = 1 << 16

log = logging.getLogger("onemoment_cdc")


class Barriers:
    """One barrier is in flight at a time, shared by all who called before it was sent.

    With the `capture` that leads, the watermark comes over its pipe. Otherwise the store is polled.
    """

    def __init__(self, spec: SourceSpec, store_url: str, capture: Capture | None = None) -> None:
        self._spec = spec
        self._store_url = store_url
        self._capture = capture
        self._sender = _ThreadSender(spec) if is_mysql(spec) else _PostgresSender(spec)
        self._store: psycopg.AsyncConnection | None = None
        self._waiting: list[asyncio.Future[bool]] = []
        self._serving: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[int] | None = None
        self._warn_at = 0.0

    async def cross(self, timeout_ms: int) -> bool:
        """True once all that the source had committed before this call is applied; False on timeout."""
        loop = asyncio.get_running_loop()
        crossed: asyncio.Future[bool] = loop.create_future()
        self._waiting.append(crossed)
        if self._serving is None or self._serving.done():
            self._serving = loop.create_task(self._serve())
        timer = loop.call_later(timeout_ms / 1000, _resolve, crossed, False)
        try:
            return await crossed
        finally:
            timer.cancel()

    async def reach(self, position: str, timeout_ms: int) -> bool:
        """True once the watermark is at least that position. Raises CaptureError if it is not a position."""
        wanted = parse_position(position)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_ms / 1000):
                if await self._watermark() < wanted:
                    await self.cross(timeout_ms)  # A quiet source would get there only at its next heartbeat.
                    while await self._watermark() < wanted:
                        await asyncio.sleep(POLL_INTERVAL_MAX_S)
                return True
        return False

    async def close(self) -> None:
        for task in (self._serving, self._reading):
            if task is not None:
                task.cancel()
                await asyncio.wait([task])
        for crossed in self._waiting:
            _resolve(crossed, False)
        await self._sender.close()
        if self._store is not None:
            await self._store.close()

    async def _serve(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                if await self._cross_for(group):
                    for crossed in group:
                        _resolve(crossed, True)
            finally:
                for crossed in group:
                    _resolve(crossed, False)

    async def _cross_for(self, group: list[asyncio.Future[bool]]) -> bool:
        failures = 0
        while not all(crossed.done() for crossed in group):
            while self._reported():  # Old positions are no use, and a full pipe drops new ones.
                pass
            try:
                async with asyncio.timeout(SEND_TIMEOUT_S):
                    position = await self._sender.send()
            except Exception as error:
                self._warn(error)
                await self._sender.close()
                await asyncio.sleep(RETRY_DELAY_S if failures else 0)  # The first may be a stale connection.
                failures += 1
            else:
                return await self._applied(position, group)
        return False

    async def _applied(self, position: int, group: list[asyncio.Future[bool]]) -> bool:
        interval_s = POLL_INTERVAL_MIN_S
        # A flush position may have been applied long ago, and then no report follows.
        ask_store = self._spec.options.get("barrier") == "flush"
        while self._reported() < position:
            if ask_store and await self._watermark() >= position:
                break
            if all(crossed.done() for crossed in group):
                return False
            if self._capture is not None and self._capture.leading:
                ask_store = not await _readable(self._capture.positions.fileno(), POLL_INTERVAL_MAX_S)
            else:
                await asyncio.sleep(interval_s)
                ask_store, interval_s = True, min(interval_s * 1.3, POLL_INTERVAL_MAX_S)
        return True

    def _reported(self) -> int:
        """The last position in the pipe, or 0."""
        data = self._capture.positions.read(_PIPE_BYTES) if self._capture else None
        return int(POSITION.unpack(data[-POSITION.size :])[0]) if data else 0

    async def _watermark(self) -> int:
        """The store's watermark, or 0. Callers share a query, and one that gives up does not cancel it."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read_watermark())
        return await asyncio.shield(self._reading)

    async def _read_watermark(self) -> int:
        try:
            if self._store is None or self._store.closed:
                self._store = await psycopg.AsyncConnection.connect(
                    with_defaults(self._store_url), autocommit=True, prepare_threshold=None
                )
            row = await (await self._store.execute(SQL["watermark"], {"source": self._spec.name})).fetchone()
        except psycopg.Error as error:
            self._warn(error)
            return 0
        return parse_position(row[0]) if row and row[0] else 0

    def _warn(self, error: Exception) -> None:
        if time.monotonic() > self._warn_at:
            self._warn_at = time.monotonic() + 10
            log.warning('A barrier for source "%s" is held up: %s', self._spec.name, first_line(error))


class _PostgresSender:
    def __init__(self, spec: SourceSpec) -> None:
        self._url = spec.url
        self._query = barrier_query(spec)
        self._cursor: psycopg.AsyncCursor | None = None

    async def send(self) -> int:
        if self._cursor is None:
            source = await psycopg.AsyncConnection.connect(with_defaults(self._url), autocommit=True)
            self._cursor = source.cursor()
            await self._cursor.execute(SETTINGS)
        await self._cursor.execute(self._query, prepare=True)
        return parse_position((await self._cursor.fetchall())[0][0])

    async def close(self) -> None:
        if self._cursor is not None:
            cursor, self._cursor = self._cursor, None
            await cursor.connection.close()


class _ThreadSender:
    """For a dialect whose driver blocks. One thread, so that a close waits for a send that was given up."""

    def __init__(self, spec: SourceSpec) -> None:
        self._spec = spec
        self._thread = ThreadPoolExecutor(1, "barrier")
        self._dialect: Dialect | None = None

    async def send(self) -> int:
        self._dialect = self._dialect or dialect_for(self._spec)
        return await asyncio.wrap_future(self._thread.submit(self._dialect.barrier))

    async def close(self) -> None:
        if self._dialect is not None:
            self._thread.submit(self._dialect.close)
            self._dialect = None


def _resolve(future: asyncio.Future[bool], value: bool) -> None:
    if not future.done():
        future.set_result(value)


async def _readable(fd: int, timeout_s: float) -> bool:
    loop = asyncio.get_running_loop()
    ready: asyncio.Future[bool] = loop.create_future()
    loop.add_reader(fd, _resolve, ready, True)
    timer = loop.call_later(timeout_s, _resolve, ready, False)
    try:
        return await ready
    finally:
        timer.cancel()
        loop.remove_reader(fd)
