"""The store's own tables, one area a module."""

import importlib
import pkgutil

from sqlalchemy import MetaData

metadata = MetaData(schema="onemoment")


def all_metadata() -> list[MetaData]:
    """Every table that the migrations manage, including capture's and the agent's."""
    import onemoment_agent.tables
    import onemoment_cdc.debezium.tables
    import onemoment_cdc.tables

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return [metadata, onemoment_cdc.tables.metadata, onemoment_agent.tables.metadata]
