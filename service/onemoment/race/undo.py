"""A scratch database whose rows can be put back as they were."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import psycopg

from onemoment.errors import OnemomentError

_SESSION = """
SET lock_timeout = '10s'; SET statement_timeout = '60s'; SET DateStyle = 'ISO'; SET extra_float_digits = 1
"""


class Undoable:
    def __init__(self, connection: psycopg.Connection) -> None:
        self.connection = connection

    def count_writes(self) -> int:
        """Of rows, since the last undo."""
        return int(self.connection.execute("SELECT count(*) FROM onemoment_race.log").fetchall()[0][0])

    def undo(self) -> None:
        self.connection.execute("CALL onemoment_race.undo()")


@contextlib.contextmanager
def undoable(url: str, ignored_schemas: Sequence[str]) -> Iterator[Undoable]:
    """On exit the rows are as they were, and nothing of this is left. Sequences do not go back."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(_SESSION)
        if connection.execute("SELECT pg_try_advisory_lock(hashtext('onemoment race'))").fetchone() != (
            True,
        ):
            message = f'Another race is using database "{connection.info.dbname}".'
            raise OnemomentError("race_running", message, "Wait for it, or use another scratch database.")
        database = Undoable(connection)
        try:
            with connection.transaction():
                connection.execute(Path(__file__).with_suffix(".sql").read_bytes())
                database.undo()
                connection.execute("CALL onemoment_race.watch(%s)", [list(ignored_schemas)])
        except psycopg.errors.InsufficientPrivilege as error:
            message = f"This role could not put rows back after a race: {error.diag.message_primary}."
            hint = "Connect as a superuser, or as the tables' owner with SET on session_replication_role."
            raise OnemomentError("cannot_undo", message, hint) from error
        try:
            yield database
        finally:
            with connection.transaction():
                database.undo()
                connection.execute("DROP SCHEMA onemoment_race CASCADE")
