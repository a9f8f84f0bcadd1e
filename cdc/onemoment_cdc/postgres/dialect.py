"""Describes, watches, copies and marks a PostgreSQL source, whichever reader follows it."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence

import psycopg
from psycopg import pq, sql

from onemoment_cdc.connections import error_of, next_result, send_all, wait_for_socket
from onemoment_cdc.errors import CaptureError
from onemoment_cdc.positions import parse_position
from onemoment_cdc.postgres.catalog import Catalog
from onemoment_cdc.postgres.connection import LazyConnection, barrier_query, connect_source
from onemoment_cdc.queries import quote
from onemoment_cdc.shapes import Description, TableShape
from onemoment_cdc.specs import SourceSpec, TableSpec

CHUNK_BYTES = 256 * 1024


class PostgresDialect:
    def __init__(self, spec: SourceSpec, name: str) -> None:
        self._spec = spec
        self._name = name
        self._source = LazyConnection(spec)
        self._fingerprint_query = b""
        self._prepared_query = b""

    def describe(self, tables: Sequence[TableSpec]) -> Description:
        source = self._source()
        if source.info.server_version < 150_000:
            raise CaptureError(
                "source_too_old",
                f'Source "{self._spec.name}" runs PostgreSQL {source.info.server_version // 10_000}.',
                "Capture needs 15 or later.",
            )
        with source.transaction():
            source.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            catalog = Catalog(source, self._spec, self._spec.options.get("publication", self._name))
            description = catalog.describe(tables)
            self._fingerprint_query = catalog.fingerprint_query()
            description.fingerprint = self.fingerprint()
        return description

    def fingerprint(self) -> str:
        # Straight on libpq: this is on every barrier's path, and a cursor costs more than the query.
        connection = self._source().pgconn
        if self._prepared_query != self._fingerprint_query:
            if self._prepared_query:
                self._source().execute("DEALLOCATE fingerprint")
            self._source().execute(b"PREPARE fingerprint AS\n" + self._fingerprint_query)
            self._prepared_query = self._fingerprint_query
        connection.send_query_prepared(b"fingerprint", None)
        send_all(connection)
        return (_only_result(connection).get_value(0, 0) or b"").decode()

    def unseen_change(self, before: TableShape, after: TableShape) -> str | None:
        was, now = before.marks, after.marks
        if was["oid"] != now["oid"]:
            return "another table took its name"
        if was["publishing"] != now["publishing"]:
            return "its publication changed, so changes may be missing"
        if any(now["partitions"].get(oid) != marks for oid, marks in was["partitions"].items()):
            return "a partition was detached, truncated or rewritten"
        if now["partitions"].keys() - was["partitions"].keys() - set(now["never_written"]):
            return "a new partition holds rows"
        # TRUNCATE and VACUUM FULL make a new file too, but touch no column.
        rewritten = was["file"] != now["file"]
        for name, column in now["columns"].items():
            if (old := was["columns"].get(name)) is None:
                if column["filled"] or rewritten:
                    return f'column "{name}" was added with values'
            elif old["number"] != column["number"] or old["type"] != column["type"]:
                return f'column "{name}" was replaced'
            elif rewritten and old["version"] != column["version"]:
                return f'column "{name}" was rewritten'
        return None

    @contextlib.contextmanager
    def snapshot(self) -> Iterator["PostgresSnapshot"]:
        """Waits for the transactions that are writing anywhere on the server to end."""
        named = {"application_name": self._name} if self._name else {}  # So that a new leader can end them.
        with contextlib.closing(connect_source(self._spec, **named)) as source:
            with contextlib.closing(connect_source(self._spec, replication="database", **named)) as exporter:
                slot = f"onemoment_copy_{secrets.token_hex(8)}"
                create = f"CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export')"
                [(_, position, exported, _)] = exporter.execute(create.encode()).fetchall()
                source.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                source.execute(sql.SQL("SET TRANSACTION SNAPSHOT {}").format(exported))
            yield PostgresSnapshot(source, parse_position(position))

    def barrier(self) -> int:
        [(position,)] = self._source().execute(barrier_query(self._spec)).fetchall()
        return parse_position(position)

    def close(self) -> None:
        self._source.close()


class PostgresSnapshot:
    def __init__(self, source: psycopg.Connection, position: int) -> None:
        self._source = source
        self.position = position

    def estimate_rows(self, table: TableShape) -> int | None:
        oids = [table.marks["oid"], *map(int, table.marks["partitions"])]
        query = "SELECT sum(reltuples) FROM pg_class WHERE oid = ANY (%s) AND relkind = 'r' AND reltuples > 0"
        [(rows,)] = self._source.execute(query, [oids]).fetchall()
        return int(rows) if rows else None

    def rows(self, table: TableShape) -> Iterator[bytes]:
        columns = ", ".join(quote(column.name) for column in table.carried)
        connection = self._source.pgconn
        connection.send_query(
            f"COPY (SELECT {columns} FROM {quote(table.spec.schema, table.name)}) TO STDOUT".encode()
        )
        send_all(connection)
        if (started := next_result(connection)) and started.status != pq.ExecStatus.COPY_OUT:
            raise error_of(started)
        chunk = bytearray()
        next_row = connection.get_copy_data
        while True:
            size, row = next_row(1)
            if size > 0:
                chunk += row
                if len(chunk) >= CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
            elif size == 0:
                wait_for_socket(connection, 1)
                connection.consume_input()
            else:
                break
        _only_result(connection)
        yield bytes(chunk)


def _only_result(connection: pq.abc.PGconn) -> pq.abc.PGresult:
    result = next_result(connection)
    assert result is not None
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise error_of(result)
    next_result(connection)
    return result
