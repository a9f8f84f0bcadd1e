"""1,000 agents on one customer for ten minutes, while the source keeps writing."""

import itertools
import random
import threading
import time
from typing import Any

import psycopg

from bench import data_set, load
from bench.report import main

AGENTS = 1000
SOURCE_COMMITS_PER_S = 100
LAG = "SELECT date_part('epoch', clock_timestamp() - commit_time) FROM onemoment.watermarks"


def run(quick: bool) -> dict[str, Any]:
    seconds, done = (20 if quick else 600), threading.Event()
    lags: list[float] = []
    memory: list[int] = []

    async def on_the_hot_customer(client: load.Client, chance: random.Random) -> str:
        return await load.read_and_raise(client, chance.choice([1, 2]), chance.randint(5001, 7000))

    def write_and_watch() -> None:
        start = time.monotonic()
        with (
            psycopg.connect(bank.source_url, autocommit=True) as source,
            psycopg.connect(bank.store_url, autocommit=True) as store,
        ):
            for n in itertools.count():
                if done.wait(start + n / SOURCE_COMMITS_PER_S - time.monotonic()):
                    return
                source.execute(
                    "UPDATE accounts SET address = %s WHERE id = %s", [str(n), n % bank.accounts + 1]
                )
                if n % 10 == 0:
                    lags.append(store.execute(LAG).fetchall()[0][0])
                if n % (SOURCE_COMMITS_PER_S * seconds // 10) == 0:
                    memory.append(load.memory_mb(bank.service.process.pid))

    with data_set.bank(0.1 if quick else 1) as bank:
        writer = threading.Thread(target=write_and_watch)
        writer.start()
        try:
            figures = load.drive(bank.service.port, on_the_hot_customer, AGENTS, seconds)
        finally:
            done.set()
            writer.join()
    lag = load.percentiles(lags) | {"max_ms": round(max(lags) * 1000)}
    return {
        "agents": AGENTS,
        "seconds": seconds,
        "decisions": figures,
        "capture_lag": lag,
        "memory_mb": memory,
    }


if __name__ == "__main__":
    main("soak", run)
