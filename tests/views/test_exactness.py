"""After any history, each view prints exactly what its plain query prints."""

import random
from pathlib import Path

import pytest

from tests.support.postgres import Databases, scratch_server
from tests.views.rig import Rig

pytestmark = pytest.mark.views_and_state

EVERYTHING = """count(*) AS n, count(amount) AS priced, sum(amount) AS total, avg(amount) AS mean,
    sum(units) AS units, avg(units) AS mean_units, min(units) AS least, max(units) AS most, max(at) AS latest,
    count(DISTINCT category) AS categories, count(DISTINCT units) AS sizes, min(category) AS first"""
VIEWS = {
    "grouped": f"SELECT account, {EVERYTHING} FROM payments GROUP BY account",
    "whole": f"SELECT {EVERYTHING} FROM payments",
    "windowed": f"""
        SELECT account, {EVERYTHING} FROM payments p WHERE at > :clock - interval '1 hour' GROUP BY 1""",
    "filtered": """
        SELECT upper(category) || '!' AS label, account % 2 AS odd,
               coalesce(sum(units::bigint * 3), 0) AS tripled,
               count(*) FILTER (WHERE units > 2) AS large, max(units) FILTER (WHERE account = 1) AS top,
               sum(took) AS took, avg(took) AS usual, round(100.0 * count(amount) / count(*), 1) AS share
        FROM payments WHERE category IN ('a', 'b') OR units IS NULL
        GROUP BY upper(category), account % 2 HAVING count(*) > 1 AND min(units) IS DISTINCT FROM 0""",
    "flipped": """
        SELECT count(*) AS n, sum(amount) AS total, count(DISTINCT account) AS accounts,
               :clock - max(at) AS idle
        FROM payments WHERE units <> 1 AND (:clock - interval '30 minutes' <= at AND account IS NOT NULL)""",
    "daily": """
        SELECT day, extract(day FROM day) AS nth, sum(units) AS units
        FROM payments WHERE day >= :clock::date - 1 GROUP BY day""",
    "keys": "SELECT category, account FROM payments GROUP BY account, category",
}
CHOICES = {
    "account": ["1", "2", "3", "NULL"],
    "category": ["'a'", "'b'", "'c'", "NULL"],
    "amount": ["1", "2.5", "-2.5", "0.125", "7.00", "1e20", "NULL"] * 5
    + ["'NaN'", "'Infinity'", "'-Infinity'"],
    "units": [*map(str, range(6)), "2147483647", "NULL"],
    "took": ["'1 day'", "'90 minutes'", "'-1 month'", "NULL"],
    "day": ["current_date", "current_date - 1", "current_date - 2", "current_date - 9", "NULL"],
}


def history(rig, seed, steps):
    """Yields a clock to read at after each random change."""
    chance = random.Random(seed)
    now = f"timestamptz '{rig.rows('SELECT now()::text')[0][0]}'"

    def value(column):
        if column != "at":
            return chance.choice(CHOICES[column])
        # Many rows fall on a window's very start, or in the bucket that it cuts.
        ago_s = chance.choice([0, 1800, 3600, 7200, -60, 90000]) + chance.choice(
            [0, 0, 1e-6, -1e-6, 3, -3, -9]
        )
        return chance.choice([f"{now} - interval '{ago_s:f} s'"] * 12 + ["NULL"])

    columns = [*CHOICES, "at"]
    for _ in range(steps):
        some = f"id % {chance.randint(2, 9)} = {chance.randint(0, 1)}"
        rows = ", ".join(f"({', '.join(map(value, columns))})" for _ in range(chance.randint(1, 9)))
        column = chance.choice(columns)
        insert = f"INSERT INTO payments ({', '.join(columns)}) VALUES {rows}"
        update = f"UPDATE payments SET {column} = {value(column)} WHERE {some}"
        emptied = f"DELETE FROM payments WHERE account IS NOT DISTINCT FROM {value('account')}"
        rig.rows(chance.choice([insert] * 4 + [update] * 3 + [f"DELETE FROM payments WHERE {some}", emptied]))
        for name in rig.views:
            if chance.random() < 0.3:
                rig.refresh(name)
        yield f"{now} + interval '{chance.choice([0, 0, 0, 2, -2, 1800, -3600, -9000])} s'"


def check_history(rig, seed, steps):
    rig.install(**VIEWS)
    for clock in history(rig, seed, steps):
        for name in VIEWS:
            rig.assert_exact(name, clock=clock)
    rig.rows("DELETE FROM payments")
    for name in VIEWS:
        rig.refresh(name)
        rig.assert_exact(name)
    for (table,) in rig.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'onemoment_views'"):
        assert rig.rows(f"SELECT count(*) FROM onemoment_views.{table}") == [(0,)], table


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 23))])
def test_each_view_equals_its_plain_query_after_every_change(rig, seed):
    check_history(rig, seed, 50)


def test_the_same_holds_on_postgresql_15():
    binaries = Path("/usr/lib/postgresql/15/bin")
    if not binaries.is_dir():
        pytest.skip("PostgreSQL 15 is not installed.")
    with scratch_server(binaries, jit="off") as server, Databases(server) as databases:
        rig = Rig(databases.store())
        with rig.store:
            check_history(rig, 15, 15)


def test_control_a_view_is_wrong_without_its_unfolded_changes(rig):
    rig.install(grouped=VIEWS["grouped"])
    rig.rows("INSERT INTO payments (account) VALUES (1); DELETE FROM onemoment_views.grouped__changes")
    view, plain = rig.both("grouped")
    assert view != plain


def test_endless_times_and_missing_clocks(rig):
    rig.install(windowed=VIEWS["windowed"])
    rig.rows("INSERT INTO payments (account, at) VALUES (1, 'infinity'), (1, '-infinity'), (1, now())")
    for _ in range(2):
        for clock in ("now()", "NULL::timestamptz", "'infinity'::timestamptz", "'-infinity'::timestamptz"):
            rig.assert_exact("windowed", clock=clock)
        rig.refresh("windowed")
