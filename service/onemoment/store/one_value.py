"""Sends one statement through libpq itself. A cursor costs as much CPU as the rest of a request."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq

_CANCEL_TIMEOUT_S = 5
_LOOK_AGAIN_S = 0.1


async def fetch_value(
    connection: psycopg.AsyncConnection[Any],
    query: bytes,
    values: Sequence[bytes],
    prepared: dict[bytes, bytes] | None = None,
) -> bytes:
    """The first value of the result, as text. The connection must be idle and ours alone.

    `prepared` names the queries that the connection has prepared; this one is added to them.
    If the task is cancelled, the statement is too, and the connection is closed.
    """
    pgconn = connection.pgconn
    if prepared is None:
        pgconn.send_query_params(query, values)
    else:
        if query not in prepared:
            name = b"call_%d" % len(prepared)
            pgconn.send_prepare(name, query)
            await _first_result(connection)
            prepared[query] = name
        pgconn.send_query_prepared(prepared[query], values)
    return (await _first_result(connection)).get_value(0, 0) or b"null"


async def _first_result(connection: psycopg.AsyncConnection[Any]) -> pq.abc.PGresult:
    try:
        results = await _results(connection.pgconn)
    except asyncio.CancelledError:
        with contextlib.suppress(psycopg.Error):
            await connection.cancel_safe(timeout=_CANCEL_TIMEOUT_S)
        await connection.close()
        raise
    for result in results:  # A failed commit comes after the row.
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
    return results[0]


async def _results(pgconn: pq.abc.PGconn) -> list[pq.abc.PGresult]:
    loop, socket = asyncio.get_running_loop(), pgconn.socket
    results: list[pq.abc.PGresult] = []
    done: asyncio.Future[None] = loop.create_future()
    timer: asyncio.TimerHandle

    def advance() -> None:
        if done.done():
            return
        try:
            if is_sending and not pgconn.flush():
                loop.remove_writer(socket)
            pgconn.consume_input()
            while not pgconn.is_busy():
                if (result := pgconn.get_result()) is None:
                    finish(None)
                    return
                results.append(result)
        except psycopg.Error as error:
            finish(error)

    def look_again() -> None:
        # On a reset uvloop calls a reader once and drops it, and that one read may not reach the end.
        nonlocal timer
        timer = loop.call_later(_LOOK_AGAIN_S, look_again)
        advance()

    def finish(error: psycopg.Error | None) -> None:
        # At once: libpq closes a lost connection's socket, and its number may be given out again.
        stop_watching()
        if error:
            done.set_exception(error)
        else:
            done.set_result(None)

    def stop_watching() -> None:
        loop.remove_reader(socket)
        if is_sending:
            loop.remove_writer(socket)

    if is_sending := bool(pgconn.flush()):
        loop.add_writer(socket, advance)
    loop.add_reader(socket, advance)
    timer = loop.call_later(_LOOK_AGAIN_S, look_again)
    try:
        await done
    finally:
        timer.cancel()
        if done.cancelled():
            stop_watching()
    return results
