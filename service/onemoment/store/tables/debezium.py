"""Brings the Debezium readers' table under the migrations."""

from onemoment_cdc.debezium.tables import bookmarks

__all__ = ["bookmarks"]
