"""Provisions read-only database roles, and keeps their sessions from holding up the service."""

import asyncio
import contextlib
import logging
import re
import secrets
from collections.abc import Iterator

import psycopg
from psycopg import sql

from onemoment import exact_json
from onemoment.errors import OnemomentError
from onemoment.store.pools import Store

log = logging.getLogger(__name__)

_BLOCKING_MS_MAX = 500
_WATCH_INTERVAL_S = 0.5
_CONNECTIONS_MAX = 10
_NOT_INSTALLED = (psycopg.errors.UndefinedFunction, psycopg.errors.InvalidSchemaName)
_SETTINGS = {
    "default_transaction_read_only": "on",
    "statement_timeout": "10min",
    "idle_in_transaction_session_timeout": "10min",  # An old snapshot keeps vacuum from its work.
    "search_path": "onemoment",
}


def add_analyst(store: psycopg.Connection, name: str) -> str:
    """Create the role, or give an analyst a new password. Gives the password, which is not kept."""
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", name):
        hint = "Use up to 63 lower-case letters, digits and underscores."
        raise OnemomentError("invalid_name", f'"{name[:70]}" cannot name a role.', hint)
    role, password = sql.Identifier(name), secrets.token_hex(24)
    # Hashed here, so that the password reaches no server log.
    hashed = store.pgconn.encrypt_password(password.encode(), name.encode(), b"scram-sha-256").decode()
    with _provisioning(store):
        if not store.execute("SELECT FROM pg_roles WHERE rolname = %s", [name]).rowcount:
            store.execute(sql.SQL("CREATE ROLE {} LOGIN CONNECTION LIMIT {}").format(role, _CONNECTIONS_MAX))
            store.execute(sql.SQL("GRANT {} TO CURRENT_USER").format(role))  # To be able to end its sessions.
        elif name not in list_analysts(store):
            message = f'The server already has a role "{name}", which is no analyst of this store.'
            raise OnemomentError("role_exists", message, "Choose another name.", status=409)
        store.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(role, hashed))
        for setting, value in _SETTINGS.items():
            store.execute(sql.SQL("ALTER ROLE {} SET {} = {}").format(role, sql.Identifier(setting), value))
        store.execute("INSERT INTO onemoment.analysts (role) VALUES (%s) ON CONFLICT DO NOTHING", [name])
        store.execute("SELECT onemoment.grant_analysts()")
    return password


def list_analysts(store: psycopg.Connection) -> list[str]:
    return [role for (role,) in store.execute("SELECT role FROM onemoment.analysts ORDER BY role")]


def remove_analyst(store: psycopg.Connection, name: str) -> None:
    """End the role's sessions and drop it."""
    with _provisioning(store):
        if not store.execute("DELETE FROM onemoment.analysts WHERE role = %s", [name]).rowcount:
            message = f'There is no analyst "{name[:70]}".'
            raise OnemomentError("unknown_analyst", message, "Run onemoment analysts list.", status=404)
        if store.execute("SELECT FROM pg_roles WHERE rolname = %s", [name]).rowcount:
            store.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", [name]
            )
            store.execute(sql.SQL("DROP OWNED BY {0}; DROP ROLE {0}").format(sql.Identifier(name)))


@contextlib.contextmanager
def _provisioning(store: psycopg.Connection) -> Iterator[None]:
    try:
        with store.transaction():
            # Two transactions cannot grant on one object at once, and an install grants too.
            store.execute("SELECT pg_advisory_xact_lock(hashtext('onemoment'), hashtext('install'))")
            yield
    except psycopg.errors.InsufficientPrivilege as error:
        message = f"The store's role may not manage this role: {error.diag.message_primary}."
        hint = f'As a superuser, run: ALTER ROLE "{store.info.user}" CREATEROLE'
        raise OnemomentError("cannot_manage_roles", message, hint, status=403) from error


async def end_blocking_analysts_forever(store: Store) -> None:
    """Runs from before the install, whose DDL is what an analyst's lock most often holds up."""
    while True:
        await asyncio.sleep(_WATCH_INTERVAL_S)
        try:
            ended = await store.call("end_blocking_analysts", _BLOCKING_MS_MAX)
        except OnemomentError as error:
            if isinstance(error.__cause__, _NOT_INSTALLED):
                continue
            raise
        for role in exact_json.loads(ended):
            log.warning("Ended a session of analyst %s, whose locks were holding up the service.", role)
