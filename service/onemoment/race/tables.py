"""A table that an action reads, in the database that owns it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.rows import class_row, dict_row

from onemoment.project.sql_text import quote_name, quote_text

Row = dict[str, str | None]  # Values in PostgreSQL's text form.

_SAMPLE_ROWS_MAX = 10_000


@dataclass(frozen=True)
class Column:
    name: str
    category: str  # PostgreSQL's: B boolean, D date or time, E enum, N number, S string.
    type: str
    required: bool
    generated: bool
    has_default: bool
    in_key: bool
    in_unique: bool
    refers: bool
    allowed: list[str]


class Table:
    def __init__(self, connection: psycopg.Connection, owner: str, schema: str, name: str) -> None:
        self.owner = owner
        self.name = name
        self.sql = quote_name(schema, name)
        self._connection = connection
        with connection.cursor(row_factory=class_row(Column)) as cursor:
            cursor.execute(Path(__file__).with_suffix(".sql").read_bytes(), [self.sql])
            self.columns = {column.name: column for column in cursor}
        self.key = [name for name, column in self.columns.items() if column.in_key]

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"

    def rows(self, limit: int, column: str | None = None, values: Iterable[str] = ()) -> list[Row]:
        """The rows with the highest keys, which are mostly the newest."""
        listed = ", ".join(f"{quote_name(name)}::text" for name in self.columns)
        where = f"WHERE {quote_name(column)} IN ({', '.join(map(quote_text, values))})" if column else ""
        order = ", ".join(f"_row.{quote_name(name)} DESC" for name in self.key) or "1"
        query = f"SELECT {listed} FROM {self.sql} _row {where} ORDER BY {order} LIMIT {limit:d}"
        try:
            return self._connection.cursor(row_factory=dict_row).execute(query.encode()).fetchall()
        except (
            psycopg.DataError,
            psycopg.errors.UndefinedFunction,
        ):  # Not a value that this column can equal.
            return []

    def common_values(self, column: str, limit: int) -> list[str]:
        sample = f"SELECT {quote_name(column)}::text AS value FROM {self.sql} LIMIT {_SAMPLE_ROWS_MAX}"
        query = f"SELECT value FROM ({sample}) s WHERE value IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1"
        return [value for (value,) in self._connection.execute(f"{query} LIMIT {limit:d}".encode())]

    def condition(self, row: Row) -> str:
        return " AND ".join(
            f"{quote_name(name)} IS NULL"
            if (value := row[name]) is None
            else f"{quote_name(name)}{'' if self.key else '::text'} = {quote_text(value)}"
            for name in self.key or row
        )

    def describe(self, row: Row) -> str:
        return f"{self} ({', '.join(f'{name} {row[name]}' for name in self.key or list(row)[:2])})"
