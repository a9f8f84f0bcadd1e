"""What Debezium could not send exactly from a PostgreSQL source. It is refused before anything is copied."""

import contextlib
from collections.abc import Sequence
from typing import Any

from onemoment_cdc.errors import CaptureError
from onemoment_cdc.postgres.connection import connect_source
from onemoment_cdc.queries import quote
from onemoment_cdc.shapes import TableShape
from onemoment_cdc.specs import SourceSpec

_LOSSY = {
    "timetz": "its offset",
    "varbit": "its length",
    "geometry": "its text form",
    "geography": "its text form",
    "sparsevec": "its text form",
}
_ARRAYS_WITH_PLACEHOLDER = {"text", "varchar", "json", "jsonb", "bytea", "int4", "int8", "uuid"}
_VECTORS = {"vector", "halfvec"}

# Each partition logs by its own replica identity.
_WITHOUT_FULL_IDENTITY = """
SELECT c.oid::regclass::text FROM pg_class c
WHERE c.relkind = 'r' AND c.relreplident <> 'f'
  AND (c.oid = %(table)s::regclass OR c.oid IN (SELECT relid FROM pg_partition_tree(%(table)s::regclass)))
"""
_WHOLLY_PUBLISHED = """
SELECT schemaname, tablename FROM pg_publication JOIN pg_publication_tables USING (pubname)
WHERE pubname = %(publication)s AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
  AND rowfilter IS NULL
"""


def column_problems(spec: SourceSpec, tables: Sequence[TableShape]) -> list[CaptureError]:
    problems = []
    for table in tables:
        ambiguous = []
        for column in table.carried:
            element = column.source_type.removeprefix("_").removesuffix("[]")
            if element in _LOSSY:
                problems.append(
                    CaptureError(
                        "unsupported_column",
                        f'Debezium sends {table.spec}."{column.name}" ({element}) without {_LOSSY[element]}.',
                        'Leave it out of the table\'s columns, or use reader = "pgoutput".',
                    )
                )
            elif element in _VECTORS or (
                element != column.source_type and element not in _ARRAYS_WITH_PLACEHOLDER
            ):
                ambiguous.append(f'"{column.name}"')
        if ambiguous and (relations := _without_full_identity(spec, table)):
            problems.append(
                CaptureError(
                    "needs_full_identity",
                    f"Debezium cannot send an update of {table.spec} that leaves a large value of "
                    f"{', '.join(ambiguous)} untouched: it has no placeholder for that type.",
                    'Leave the column out, use reader = "pgoutput", or run:',
                    fix_sql=" ".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;" for name in relations),
                )
            )
    return problems


def publication_problems(
    spec: SourceSpec, publication: str, tables: Sequence[TableShape]
) -> list[CaptureError]:
    """For a publication that belongs to someone else's connector."""
    published = set(_rows(spec, _WHOLLY_PUBLISHED, {"publication": publication}))
    return [
        CaptureError(
            "not_published",
            f'Publication "{publication}" does not carry every change of {table.spec}.',
            "Start the connector, which can create it. It must have the table with no row filter, publish "
            "insert, update, delete and truncate, and publish partitions via their root.",
        )
        for table in tables
        if (table.spec.schema, table.name) not in published
    ]


def _without_full_identity(spec: SourceSpec, table: TableShape) -> list[str]:
    name = quote(table.spec.schema, table.name)
    return [relation for (relation,) in _rows(spec, _WITHOUT_FULL_IDENTITY, {"table": name})]


def _rows(spec: SourceSpec, query: str, values: dict[str, str]) -> list[tuple[Any, ...]]:
    with contextlib.closing(connect_source(spec)) as source:
        return source.execute(query.encode(), values).fetchall()
