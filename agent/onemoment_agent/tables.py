"""The loop's tables in the store."""

from sqlalchemy import MetaData

metadata = MetaData(schema="onemoment")
