"""A call on a connection that the store has ended must fail, never hang."""

import asyncio

import psycopg
import pytest
import uvloop

from onemoment.store.one_value import fetch_value
from tests.support.postgres import run


def test_a_reset_with_unread_data_behind_it_fails_the_call(postgres):
    """On a reset uvloop calls a reader once and drops it, and one read may not reach the end."""

    async def call_on_a_dead_connection():
        connection = await psycopg.AsyncConnection.connect(postgres.url(), autocommit=True)
        run(postgres.url(), "SELECT pg_terminate_backend(%s, 30000)", [connection.info.backend_pid])
        async with asyncio.timeout(15):
            await fetch_value(connection, b"SELECT 1", [])

    with pytest.raises(psycopg.OperationalError):
        uvloop.run(call_on_a_dead_connection())
