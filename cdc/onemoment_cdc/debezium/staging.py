"""Holds events until their transaction is whole: in memory while few, then in a temporary file.

Nothing here needs to survive a crash, because nothing is acknowledged while it is staged.
"""

import hashlib
import sqlite3
from collections.abc import Iterator

import msgspec

from onemoment_cdc.debezium.events import Change, Event

CACHE_KB = 16_384

_SCHEMA = f"""
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -{CACHE_KB};
CREATE TABLE events (
    txn TEXT, position INTEGER, row_number INTEGER, identity BLOB,
    sent_ms INTEGER, commit_time_us INTEGER, stream INTEGER, offset INTEGER, change BLOB
);
CREATE UNIQUE INDEX in_order ON events (txn, position, row_number, identity);
BEGIN;
"""


class Staging:
    """A set of events. An event that is sent again is the same one, even under another number.

    A connector that resumes inside a transaction may count its events from 1 again, so identity
    and order come from the place in the source's log.
    """

    def __init__(self) -> None:
        self.size = 0
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(Change).decode

    def add(self, event: Event, *, has_twins: bool, stream: int, offset: int, sent_ms: int) -> bool:
        """True if it is new. `has_twins` says that equal rows may share a position, so numbers must count."""
        change = self._encode(event.change)
        # A changed key is a delete and an insert at one position; the first byte keeps that order.
        identity = b"1" if event.change.op == "c" else b"0"
        identity += hashlib.blake2b(change, digest_size=16).digest()
        if has_twins:
            identity += event.order.to_bytes(8, "big")
        key = (event.transaction, event.position, event.row_number, identity)
        values = (*key, sent_ms, event.commit_time_us, stream, offset, change)
        if self._db.execute("INSERT OR IGNORE INTO events VALUES (?,?,?,?,?,?,?,?,?)", values).rowcount:
            self.size += 1
            return True
        self._db.execute(
            "UPDATE events SET sent_ms = max(sent_ms, ?) "
            "WHERE (txn, position, row_number, identity) = (?, ?, ?, ?)",
            (sent_ms, *key),
        )
        return False

    def summary(self, transaction: str) -> tuple[int, int, int, int]:
        """The count of its events, and their greatest position, commit time and time of sending."""
        query = "SELECT count(*), max(position), max(commit_time_us), max(sent_ms) FROM events WHERE txn = ?"
        count, position, time_us, sent_ms = self._db.execute(query, [transaction]).fetchone()
        return count, position or 0, time_us or 0, sent_ms or 0

    def count_sent_since(self, transaction: str, sent_ms: int) -> int:
        query = "SELECT count(*) FROM events WHERE txn = ? AND sent_ms >= ?"
        return int(self._db.execute(query, [transaction, sent_ms]).fetchone()[0])

    def changes(self, transaction: str) -> Iterator[tuple[tuple[int, int], Change]]:
        """In the source's order, each with its place in the log."""
        query = (
            "SELECT position, row_number, change FROM events WHERE txn = ? "
            "ORDER BY position, row_number, identity"
        )
        for position, row_number, change in self._db.execute(query, [transaction]):
            yield (position, row_number), self._decode(change)

    def drop(self, transaction: str) -> None:
        self.size -= self._db.execute("DELETE FROM events WHERE txn = ?", [transaction]).rowcount

    def drop_committed_before(self, time_us: int) -> None:
        self.size -= self._db.execute("DELETE FROM events WHERE commit_time_us < ?", [time_us]).rowcount

    def first_offsets(self) -> dict[int, int]:
        return dict(self._db.execute("SELECT stream, min(offset) FROM events GROUP BY stream"))

    def close(self) -> None:
        self._db.close()
