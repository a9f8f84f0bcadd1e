"""Keeps the bank at BANK_URL busy with payments, flags and disputes, until Ctrl-C."""

import argparse
import contextlib
import itertools
import os
import time
from pathlib import Path

import psycopg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=20, help="events a second (default: 20)")
    parser.add_argument("--events", type=int, help="stop after this many")
    options = parser.parse_args()
    if not options.rate > 0:
        parser.error("--rate must be above zero")
    if not (url := os.environ.get("BANK_URL")):
        parser.error("set BANK_URL to the database that source.sql was run in")

    event = Path(__file__).with_name("traffic.sql").read_bytes()
    with contextlib.suppress(KeyboardInterrupt), psycopg.connect(url, autocommit=True) as bank:
        started = time.monotonic()
        for number in itertools.count() if options.events is None else range(options.events):
            time.sleep(max(0, started + number / options.rate - time.monotonic()))
            bank.execute(event)


if __name__ == "__main__":
    main()
