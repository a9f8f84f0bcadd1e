"""Brings a store's own tables and functions up to date."""

import alembic.command
import alembic.config
import alembic.util
import psycopg
import sqlalchemy

from onemoment.data_files import data_folder
from onemoment.errors import OnemomentError

_MIGRATION_LOCK = "SELECT pg_advisory_xact_lock(hashtext('onemoment'), hashtext('install'))"


def lock_installation(store: psycopg.Connection) -> None:
    """Queue behind any other process that is installing, until this transaction ends."""
    store.execute(_MIGRATION_LOCK)


def migrate(store_url: str) -> None:
    """Run the Alembic migrations. Safe to repeat, and to run from several processes at once."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(store_url, prepare_threshold=None)
    )
    config = alembic.config.Config()
    config.set_main_option("script_location", str(data_folder("migrations")).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql(_MIGRATION_LOCK)
            connection.exec_driver_sql("CREATE SCHEMA IF NOT EXISTS onemoment")
            config.attributes["connection"] = connection
            alembic.command.upgrade(config, "head")
    except alembic.util.CommandError as error:
        raise OnemomentError(
            "store_is_newer", f"A newer onemoment made this store: {error}", "Upgrade onemoment."
        ) from error
    finally:
        engine.dispose()


def install_functions(store: psycopg.Connection) -> None:
    """Run every file of sql/, in name order, in the caller's transaction."""
    for path in sorted(data_folder("sql").glob("*.sql")):
        store.execute(path.read_bytes())
