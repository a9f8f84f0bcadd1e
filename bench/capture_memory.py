"""Peak memory of the capturing process during a large first copy and one large transaction."""

import time

from bench.backlogs import payments
from bench.capture_peers import ACCOUNTS, SCHEMA, Onemoment, mark, until_marked
from bench.load import peak_mb
from bench.report import main
from tests.support.postgres import Databases, scratch_server, value
from tests.support.postgres import run as run_sql


def run(quick: bool) -> dict:
    copied, changed = (500_000, 100_000) if quick else (10_000_000, 2_000_000)
    with scratch_server(max_wal_size="2GB", autovacuum="off") as server, Databases(server) as databases:
        source_url = databases.empty()
        run_sql(source_url, f"{SCHEMA}; {payments(1, copied, ACCOUNTS)}")
        follower = Onemoment(source_url, databases)
        with follower.capture:
            started = time.perf_counter()
            follower.until_copied()
            seconds = time.perf_counter() - started
            copy = {"rows": copied, "seconds": round(seconds, 1), "peak_mb": peak_mb(follower.capture.pid)}
        assert value(follower.url, "SELECT count(*) FROM bank.transactions") == copied
        with follower.capture:
            run_sql(source_url, f"UPDATE bank.transactions SET merchant = 'moved' WHERE id <= {changed}")
            started = time.perf_counter()
            seconds = until_marked(follower.url, mark(source_url)) - started
            large = {"rows": changed, "seconds": round(seconds, 1), "peak_mb": peak_mb(follower.capture.pid)}
        assert (
            value(follower.url, "SELECT count(*) FROM bank.transactions WHERE merchant = 'moved'") == changed
        )
    return {"first copy": copy, "one transaction": large}


if __name__ == "__main__":
    main("capture_memory", run)
