"""Callers get connections in the order they came."""

import asyncio

from onemoment.limits import Limits
from onemoment.store.pools import Store
from tests.support.postgres import run


async def test_a_caller_keeps_its_place_in_a_busy_pool_until_its_deadline(databases, monkeypatch):
    url, waits_s = databases.empty(), []
    run(url, "CREATE SCHEMA onemoment; CREATE FUNCTION onemoment.echo(jsonb) RETURNS jsonb RETURN $1")
    async with Store(url, Limits(pool_size=1, pool_timeout_ms=100_000)) as store:
        await store.call("echo", 0)
        monkeypatch.setattr("onemoment.store.pools._PROBE_AFTER_S", 50)
        getconn = store.pool.getconn
        monkeypatch.setattr(store.pool, "getconn", lambda wait_s: waits_s.append(wait_s) or getconn(wait_s))
        assert await asyncio.gather(*(store.call("echo", n) for n in (1, 2))) == [b"1", b"2"]
    assert [wait_s > 50 for wait_s in waits_s] == [True, True]
