"""Capture's tables in the store. Contexts read them inside their snapshot."""

from typing import Any

from sqlalchemy import Boolean, Column, DateTime, MetaData, Table, Text
from sqlalchemy.types import UserDefinedType

metadata = MetaData(schema="onemoment")


class Lsn(UserDefinedType[str]):
    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "pg_lsn"


watermarks = Table(
    "watermarks",
    metadata,
    Column("source", Text, primary_key=True),
    Column("position", Lsn),  # Null until the first copy ends. Committed with the data.
    Column("commit_time", DateTime(timezone=True)),  # The greatest applied, on the source's clock.
    Column("problem", Text),  # Why capture has stopped, with the fix.
)

mirrors = Table(
    "mirrors",
    metadata,
    Column("source", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("ready", Boolean, nullable=False),
    Column("problem", Text),  # Why it is not ready, with the fix.
)
