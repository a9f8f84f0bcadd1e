"""Names what capture makes at a source, so that stores and databases can share a server."""

import hashlib
import re

import psycopg

_STORE_IDENTITY = """
SELECT system_identifier, oid FROM pg_control_system(), pg_database WHERE datname = current_database()
"""


def name_prefix(source: str) -> str:
    return f"onemoment_{re.sub('[^a-z0-9_]', '_', source.lower())[:32]}_"


def capture_name(store: psycopg.Connection, source: str) -> str:
    """The same after a failover of the store, and different for a copy of it, which must not share a slot."""
    identity = store.execute(_STORE_IDENTITY).fetchone()
    return name_prefix(source) + hashlib.sha256(repr((identity, source)).encode()).hexdigest()[:12]
