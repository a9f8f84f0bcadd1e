"""The store's own tables, one area a module."""

import importlib
import pkgutil
from typing import Any

from sqlalchemy import Column, DateTime, MetaData, text

metadata = MetaData(schema="onemoment")


def moment(name: str) -> Column[Any]:
    return Column(name, DateTime(timezone=True), nullable=False, server_default=text("clock_timestamp()"))


def all_metadata() -> list[MetaData]:
    """Every table that the migrations manage, including capture's and the agent's."""
    import onemoment_agent.tables
    import onemoment_cdc.debezium.tables
    import onemoment_cdc.tables

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return [metadata, onemoment_cdc.tables.metadata, onemoment_agent.tables.metadata]
