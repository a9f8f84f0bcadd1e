"""Finds a project's store: the server that the environment names, or an embedded one."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import psycopg

from onemoment.embedded.binaries import home
from onemoment.embedded.server import EmbeddedPostgres
from onemoment.errors import OnemomentError

VARIABLE = "ONEMOMENT_STORE_URL"


def embedded_folder(project_folder: Path) -> Path:
    """Outside the project, which the server's user may be unable to enter.

    A note in the project names the folder, so that the data follows when the project is moved.
    """
    resolved = project_folder.resolve()
    note = resolved / ".onemoment" / "store"
    if note.is_file():
        return home() / "stores" / Path(note.read_text().strip()).name
    name = f"{resolved.name}-{hashlib.sha256(os.fsencode(resolved)).hexdigest()[:10]}"
    with contextlib.suppress(OSError):  # A read-only project keeps its store by its path.
        note.parent.mkdir(exist_ok=True)
        (note.parent / ".gitignore").write_text("*\n")
        note.write_text(name + "\n")
    return home() / "stores" / name


def check_reachable(url: str) -> None:
    try:
        psycopg.connect(url, connect_timeout=10).close()
    except psycopg.Error as error:
        # libpq quotes a malformed URL, password and all.
        cause = error if isinstance(error, psycopg.OperationalError) else "it is not a PostgreSQL URL"
        raise OnemomentError(
            "store_unreachable",
            f"Cannot connect to the store at {VARIABLE}: {cause}",
            f"Start that server, correct {VARIABLE}, or unset it to use the embedded store.",
            status=503,
        ) from None


@contextlib.contextmanager
def store_url_for(folder: Path | str) -> Iterator[str]:
    """The store's URL. An embedded server that this call started stops on exit."""
    if url := os.environ.get(VARIABLE):
        check_reachable(url)
        yield url
        return
    server = EmbeddedPostgres(embedded_folder(Path(folder)))
    try:
        server.start()
    except OnemomentError as error:
        if error.code != "store_in_use":
            raise
    try:
        yield server.database("onemoment")
    finally:
        server.stop()
