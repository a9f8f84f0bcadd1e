"""Makes a mirror equal to a snapshot of its table, in the caller's transaction."""

from collections.abc import Callable, Iterable

import psycopg

from onemoment_cdc.connections import send_all
from onemoment_cdc.crash_points import crash_point
from onemoment_cdc.queries import quote
from onemoment_cdc.shapes import TableShape

STAGE = "pg_temp.onemoment_copy"


def copy_into_mirror(
    store: psycopg.Connection,
    source: str,
    shape: TableShape,
    chunks: Iterable[bytes],
    on_rows: Callable[[int], None],
) -> None:
    """Rows that are already right are left alone, so views and embeddings are not made again."""
    table = quote(source, shape.name)
    if not shape.key:
        store.execute(f"DELETE FROM {table}".encode())
    if store.execute(f"SELECT FROM {table} LIMIT 1".encode()).rowcount:
        stage(store, source, shape, chunks, on_rows)
        for statement in _merge(table, shape):
            store.execute(statement.encode())
    else:
        _load(store, table, shape, chunks, on_rows)
    store.execute(f"ANALYZE {table}".encode())


def stage(
    store: psycopg.Connection,
    source: str,
    shape: TableShape,
    chunks: Iterable[bytes],
    on_rows: Callable[[int], None],
) -> None:
    """Load the rows into STAGE, which the caller drops."""
    like = f"SELECT {column_list(shape)} FROM {quote(source, shape.name)}"
    store.execute(f"CREATE TEMP TABLE {STAGE} ON COMMIT DROP AS {like} WITH NO DATA".encode())
    _load(store, STAGE, shape, chunks, on_rows)
    store.execute(f"ANALYZE {STAGE}".encode())


def column_list(shape: TableShape, prefix: str = "") -> str:
    return ", ".join(prefix + quote(column.name) for column in shape.carried)


def _load(
    store: psycopg.Connection,
    table: str,
    shape: TableShape,
    chunks: Iterable[bytes],
    on_rows: Callable[[int], None],
) -> None:
    with store.cursor().copy(f"COPY {table} ({column_list(shape)}) FROM STDIN".encode()) as copy:
        for chunk in chunks:
            copy.write(chunk)
            send_all(store.pgconn)  # Or libpq would buffer all that a slow store has not taken.
            on_rows(chunk.count(b"\n"))
            crash_point("during_copy")


def _merge(table: str, shape: TableShape) -> list[str]:
    same_key = " AND ".join(f"m.{quote(name)} = s.{quote(name)}" for name in shape.key)
    columns, staged, mirrored = column_list(shape), column_list(shape, "s."), column_list(shape, "m.")
    return [
        f"DELETE FROM {table} AS m WHERE NOT EXISTS (SELECT FROM {STAGE} AS s WHERE {same_key})",
        f"UPDATE {table} AS m SET ({columns}) = ROW({staged}) FROM {STAGE} AS s"
        f" WHERE {same_key} AND ROW({mirrored})::text <> ROW({staged})::text",
        f"INSERT INTO {table} ({columns}) SELECT {staged} FROM {STAGE} AS s"
        f" WHERE NOT EXISTS (SELECT FROM {table} AS m WHERE {same_key})",
        f"DROP TABLE {STAGE}",
    ]
