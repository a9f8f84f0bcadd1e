"""The demo's bank and store, on a server that exists only while it runs."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg

from onemoment.core import Core
from onemoment.data_files import data_folder
from onemoment.embedded.binaries import home, postgres_bin
from onemoment.embedded.server import EmbeddedPostgres
from onemoment.errors import OnemomentError
from onemoment.limits import Limits
from onemoment.project.load import load_project
from onemoment.project.model import Project
from onemoment.runtime.service import running

CARDS = data_folder("examples") / "cards"

_READY_TIMEOUT_S = 120
_THROWAWAY = {"fsync": "off", "shared_buffers": "64MB"}
# On a slow machine the story should take longer, not end in another refusal.
_PATIENT = Limits(catch_up_timeout_ms=60_000, source_write_timeout_ms=60_000, statement_timeout_ms=60_000)


@dataclass(frozen=True)
class Stage:
    folder: Path
    project: Project
    bank_url: str
    store_url: str


@contextlib.contextmanager
def scratch_stage() -> Iterator[Stage]:
    """Whatever the environment names, no other database is touched."""
    programs = postgres_bin()
    # Root's server runs as another user, who may be unable to enter root's temporary folder.
    parent = home() if os.geteuid() == 0 else None
    with (
        tempfile.TemporaryDirectory(prefix="onemoment-demo-", dir=parent) as folder,
        EmbeddedPostgres(Path(folder), _THROWAWAY, programs) as server,
    ):
        bank_url = os.environ["BANK_URL"] = server.database("bank")
        with psycopg.connect(bank_url) as bank:
            bank.execute((CARDS / "source.sql").read_bytes())
        yield Stage(Path(folder), load_project(CARDS), bank_url, server.database("onemoment"))


@contextlib.asynccontextmanager
async def ready_core(stage: Stage) -> AsyncIterator[Core]:
    async with running(stage.project, stage.store_url, _PATIENT) as core:
        deadline = time.monotonic() + _READY_TIMEOUT_S
        while waiting_for := await core.not_ready():
            if time.monotonic() > deadline:
                message = f"The bank was not copied in {_READY_TIMEOUT_S} s: {waiting_for[0]}"
                raise OnemomentError("not_ready", message, "Run the demo again.", status=503)
            await asyncio.sleep(0.02)
        yield core
