"""The bank that the service benchmarks read. It is built once and kept, since ten times takes minutes."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from onemoment.embedded.binaries import home
from onemoment.embedded.server import EmbeddedPostgres
from tests.support.postgres import run, value
from tests.support.projects import Served, serving
from tests.support.waiting import until

PROJECT = Path(__file__).parent / "project"
# Commits wait for the disk, as in production.
SETTINGS = {"shared_buffers": "4GB", "max_wal_size": "8GB", "maintenance_work_mem": "512MB"}
EMPTY_DECISIONS = """
SET onemoment.maintenance = on;
TRUNCATE state.limits, onemoment.receipt_log, onemoment.ledger, onemoment.open_refusals, onemoment.state_log
"""


@dataclass(frozen=True)
class Bank:
    accounts: int
    server: EmbeddedPostgres
    store_url: str
    source_url: str
    service: Served


def sections() -> dict[str, str]:
    """The context's statements, which the peers run too."""
    parts = re.split(r"-- section: (\w+).*\n", (PROJECT / "credit_limit.sql").read_text())
    return {
        name: re.sub(r"--.*\n", "", sql).strip() for name, sql in zip(parts[1::2], parts[2::2], strict=True)
    }


@contextlib.contextmanager
def bank(scale: float) -> Iterator[Bank]:
    """Source and store on one server, mirrored, with `onemoment serve` running at its default limits."""
    accounts = int(100_000 * scale)
    with EmbeddedPostgres(home() / "bench" / f"bank-{accounts}", SETTINGS) as server:
        source_url, store_url = server.database("bank"), server.database("store")
        is_new = not value(source_url, "SELECT to_regclass('cases')")
        if is_new:
            run(source_url, (PROJECT.parent / "data_set.sql").read_text().format(accounts=accounts))
        env = {"ONEMOMENT_STORE_URL": store_url, "BANK_URL": source_url}
        with serving(PROJECT, env, wait=False, patient=False) as service:
            until(service.is_ready, "the first copy", timeout_s=3600)
            if is_new:
                run(store_url, "VACUUM ANALYZE")
            run(store_url, EMPTY_DECISIONS)
            run(store_url, "CHECKPOINT")
            yield Bank(accounts, server, store_url, source_url, service)
