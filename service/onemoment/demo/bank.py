"""The bank's own connection: what happens there, and what an agent without onemoment asks of it."""

import re
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import dict_row

_STATEMENTS: dict[str, str] = dict(
    re.findall(
        r"^-- name: (\w+)\n(.*?)(?=^-- name:|\Z)", Path(__file__).with_suffix(".sql").read_text(), re.M | re.S
    )
)


class Bank:
    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection = connection

    async def run(self, name: str, **values: object) -> dict[str, Any]:
        """Commit that statement of bank.sql, and give its first row."""
        cursor = self._connection.cursor(row_factory=dict_row)
        await cursor.execute(_STATEMENTS[name].encode(), values or None)
        return (await cursor.fetchall())[0] if cursor.description else {}
