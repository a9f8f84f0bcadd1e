"""Forces the order of concurrent work with PostgreSQL's own locks."""

import contextlib

import psycopg

from tests.support.postgres import run, value
from tests.support.waiting import eventually

_WAITING = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)

# An edit of onemoment.act.
RANDOM_KEYS = ("idempotency_key := coalesce(", "idempotency_key := coalesce(gen_random_uuid()::text, ")

# Declared STABLE so that a section or a guard may call it.
GATE = """
CREATE OR REPLACE FUNCTION public.gate() RETURNS boolean LANGUAGE plpgsql STABLE AS
$$ BEGIN PERFORM pg_advisory_xact_lock_shared(4242); RETURN true; END $$;
"""


@contextlib.contextmanager
def holding(url, statement, params=None):
    """A transaction that has run the statement, and commits on exit."""
    with psycopg.connect(url) as connection:
        connection.execute(statement, params)
        yield connection


def closed_gate(url):
    """Stops whoever calls gate() until exit."""
    return holding(url, "SELECT pg_advisory_xact_lock(4242)")


def paused_capture(store_url):
    """The applier cannot commit without its watermark's row."""
    return holding(store_url, "SELECT FROM onemoment.watermarks FOR UPDATE")


async def until_waiting(url, count=1):
    await eventually(lambda: value(url, _WAITING) >= count, f"{count} backend(s) to wait on a lock")


def without_keys(store_url):
    """A control in which no call is known again."""
    return patched(store_url, "onemoment.act", *RANDOM_KEYS)


@contextlib.contextmanager
def patched(url, function, old, new):
    """Takes a protection out of an installed function, for a control."""
    original = value(url, "SELECT pg_get_functiondef(%s::regproc)", [function])
    assert old in original
    run(url, original.replace(old, new))
    try:
        yield
    finally:
        run(url, original)
