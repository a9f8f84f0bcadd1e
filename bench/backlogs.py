"""The changes that the capture benchmarks pile up at a source, and the check that they all arrived."""

from collections.abc import Callable
from typing import NamedTuple

from tests.support.postgres import run, value

UPDATED_ROWS_MAX = 100_000
_CHECKSUM = """
SELECT (SELECT sum(hashtext(a::text)) FROM bank.accounts a),
       (SELECT sum(hashtext(t::text)) FROM bank.transactions t WHERE id >= %s)
"""


class Backlog(NamedTuple):
    name: str
    rows: int
    sql: Callable[[int], str]  # Given the first free payment id.


def payments(first: object, last: object, accounts: int) -> str:
    return f"""
        INSERT INTO bank.transactions
        SELECT n, n::bigint * 7919 % {accounts} + 1, n % 20000 * 0.01, 'merchant ' || n % 500, now()
        FROM generate_series({first}, {last}) n"""


def backlogs(rows: int, accounts: int) -> list[Backlog]:
    def commits(times: int, body: str) -> str:
        each = f"FOR i IN 0..{times - 1} LOOP {body}; COMMIT; END LOOP"
        return f"DO $$ BEGIN SET synchronous_commit = off; {each}; END $$"

    def bulk(first: int) -> str:
        return commits(rows // 100, payments(f"{first} + i * 100", f"{first} + i * 100 + 99", accounts))

    def small(first: int) -> str:
        paid = f"{update} = ({first} + i)::bigint * 7919 % {accounts} + 1"
        return commits(rows // 4, f"{paid}; {payments(f'{first} + i', f'{first} + i', accounts)}")

    update = "UPDATE bank.accounts SET balance = balance + 1 WHERE id"
    updated = min(rows, accounts, UPDATED_ROWS_MAX)
    return [
        Backlog("inserts, 100 a commit", rows, bulk),
        Backlog("1 insert and 1 update a commit", rows // 2, small),
        Backlog("one large update", updated, lambda _: f"{update} <= {updated}"),
    ]


def next_payment(source_url: str) -> int:
    return int(value(source_url, "SELECT coalesce(max(id), 0) + 1 FROM bank.transactions"))


def assert_arrived(source_url: str, follower_url: str, first_payment: int) -> None:
    assert run(follower_url, _CHECKSUM, [first_payment]) == run(source_url, _CHECKSUM, [first_payment])
