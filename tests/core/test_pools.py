"""Callers get connections in the order they came."""

import asyncio

from onemoment.limits import Limits
from onemoment.store.pools import Store
from tests.support.locks import GATE, closed_gate, until_waiting
from tests.support.postgres import run
from tests.support.waiting import eventually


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


async def test_calls_keep_to_the_backend_freed_last_and_leave_none_open(databases, monkeypatch):
    monkeypatch.setattr("onemoment.store.pools._WARM_S", 1000)
    url = databases.empty()
    run(
        url,
        f"CREATE SCHEMA onemoment; {GATE} CREATE FUNCTION onemoment.backend() RETURNS int"
        " RETURN CASE WHEN gate() THEN pg_backend_pid() END",
    )
    async with Store(url, Limits(pool_size=3)) as store:
        with closed_gate(url):
            crowd = asyncio.gather(*(store.actions.call("backend") for _ in range(10)))
            await until_waiting(url, 3)
        assert len(set(await crowd)) == 3
        assert len({await store.actions.call("backend") for _ in range(6)}) == 1
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    await eventually(lambda: not run(url, others), "the pools' connections to close")
