"""The Debezium readers' table in the store."""

from sqlalchemy import Column, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from onemoment_cdc.tables import Lsn, metadata

bookmarks = Table(
    "bookmarks",
    metadata,
    Column("source", Text, primary_key=True),
    Column("position", Lsn, nullable=False),
    Column("place", JSONB, nullable=False),  # Offsets from which all after that position can be read.
)
