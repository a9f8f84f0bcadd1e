"""Waiting for the store to hold what a source had committed."""

import asyncio

import psycopg
import pytest

from onemoment_cdc import CaptureError
from onemoment_cdc.positions import parse_position
from tests.capture.rig import BANK, Rig
from tests.support.postgres import connect, value
from tests.support.waiting import eventually, until

PATIENT_MS = 60_000


@pytest.fixture(scope="module")
def running(module_databases):
    with Rig(module_databases.empty(), module_databases.store()) as rig:
        rig.follow(BANK, "accounts", "flags")
        yield rig


@pytest.fixture(params=["pipe", "polling"])
async def barriers(request, running):
    async with running.barriers(running.captures[0] if request.param == "pipe" else None) as made:
        yield made


def count_sends(barriers):
    sent, send = [], barriers._sender.send

    async def counted():
        sent.append(await send())
        return sent[-1]

    barriers._sender.send = counted
    return sent


async def test_every_earlier_commit_is_in_even_an_asynchronous_one(running, barriers):
    with connect(running.source_url) as source, connect(running.store_url) as store:
        source.execute("SET synchronous_commit = off")
        for balance in range(50):
            source.execute("UPDATE accounts SET balance = %s WHERE id = 1", [balance])
            assert await barriers.cross(PATIENT_MS)
            assert store.execute("SELECT balance FROM bank.accounts WHERE id = 1").fetchone() == (balance,)


async def test_callers_share_only_a_barrier_sent_after_they_came(running, barriers):
    sent = count_sends(barriers)
    with running.paused():
        early = [asyncio.create_task(barriers.cross(PATIENT_MS)) for _ in range(20)]
        await eventually(lambda: sent, "the first barrier")
        committed = value(
            running.source_url, "UPDATE accounts SET status = 'x' RETURNING pg_current_wal_insert_lsn()::text"
        )
        late = [asyncio.create_task(barriers.cross(PATIENT_MS)) for _ in range(20)]
        await asyncio.sleep(0)
    assert all(await asyncio.gather(*early, *late))
    assert len(sent) == 2
    assert sent[0].position <= parse_position(committed) < sent[1].position


async def test_callers_that_give_up_do_not_fail_the_others(running, barriers):
    with running.paused():
        hasty, leaving, patient = (
            asyncio.create_task(barriers.cross(ms)) for ms in (50, PATIENT_MS, PATIENT_MS)
        )
        assert await hasty is False
        leaving.cancel()
    assert await patient is True


async def test_a_cut_connection_is_made_again(running, barriers):
    assert await barriers.cross(PATIENT_MS)
    cut = """
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    running.source(cut)
    running.store(cut)
    assert await barriers.cross(PATIENT_MS)


async def test_reach_waits_for_a_position(running, barriers):
    running.source("UPDATE accounts SET balance = balance + 1")
    position = value(running.source_url, "SELECT pg_current_wal_lsn()::text")
    assert await barriers.reach(position, PATIENT_MS)
    assert running.differences() == {}
    assert not await barriers.reach("FFFF/0", 100)
    with pytest.raises(CaptureError, match="not a position"):
        await barriers.reach("soon", 100)


async def test_closing_answers_those_who_wait(running):
    with running.paused():
        async with running.barriers() as barriers:
            waiting = asyncio.create_task(barriers.cross(PATIENT_MS))
            await asyncio.sleep(0)
        assert await waiting is False


def test_a_source_that_went_back_crosses_no_barrier_until_it_is_copied_again(rig):
    """A watermark beyond the source's WAL is what restoring the source from a backup leaves."""
    rig.follow(BANK, "accounts")
    rig.stop()
    rig.store(
        "UPDATE onemoment.watermarks SET position = 'FFFF/0', commit_time = commit_time - interval '1 s'"
    )
    rig.source("UPDATE accounts SET balance = 0")
    assert not rig.cross(timeout_ms=200)
    rig.start()
    rig.assert_equal()


def test_the_flush_barrier_needs_no_write_at_the_source(rig):
    rig.source("""
        CREATE ROLE reader_only LOGIN REPLICATION PASSWORD 'secret' IN ROLE pg_read_all_data;
        REVOKE EXECUTE ON FUNCTION pg_logical_emit_message(boolean, text, text, boolean) FROM PUBLIC""")
    url = psycopg.conninfo.make_conninfo(rig.source_url, user="reader_only", password="secret")
    made = f"{BANK} CREATE PUBLICATION theirs FOR ALL TABLES"
    rig.follow(made, "accounts", url=url, options={"barrier": "flush", "publication": "theirs"})
    for balance in range(5):
        rig.source("UPDATE accounts SET balance = %s", [balance])
        assert rig.cross()
        assert rig.store("SELECT DISTINCT balance FROM bank.accounts") == [(balance,)]
    now = value(rig.source_url, "SELECT now()")
    until(lambda: value(rig.store_url, "SELECT commit_time FROM onemoment.watermarks") > now, "a fresh stamp")
    with rig.paused():
        rig.source("UPDATE accounts SET balance = 9")
        assert not rig.cross(timeout_ms=200)
