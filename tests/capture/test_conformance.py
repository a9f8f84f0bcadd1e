"""What every reader of a PostgreSQL source must do. A reader's own tests subclass Conformance."""

import psycopg
import pytest

from onemoment_cdc import TableSpec, inspect_source
from onemoment_cdc.maintenance import resync
from onemoment_cdc.verifying import verify
from tests.capture.rig import BANK, LARGE_TEXT, Rig, postgres_15
from tests.support.postgres import Databases, connect, scratch_server, value
from tests.support.waiting import until

SCHEMA = f"""
{BANK}
CREATE TABLE cases (id int PRIMARY KEY, status text, body text);
CREATE TABLE events (kind text, detail text);
ALTER TABLE events REPLICA IDENTITY FULL;
CREATE TABLE pairs (a text, b int, note text, PRIMARY KEY (b, a));
CREATE TABLE people (id int PRIMARY KEY, secret text, city text);
INSERT INTO people VALUES (1, 'secret 1', 'Oslo');
CREATE TABLE cards (
    id int GENERATED ALWAYS AS IDENTITY (START 500) PRIMARY KEY, credit int, balance int,
    available int GENERATED ALWAYS AS (credit - balance) STORED);
INSERT INTO cards (credit, balance) VALUES (100, 10);
CREATE TABLE payments (id int, month int, amount int, PRIMARY KEY (id, month)) PARTITION BY LIST (month);
CREATE TABLE payments_1 PARTITION OF payments FOR VALUES IN (1);
CREATE TABLE payments_2 (amount int, month int NOT NULL, id int NOT NULL);
ALTER TABLE payments ATTACH PARTITION payments_2 FOR VALUES IN (2);
INSERT INTO payments VALUES (1, 1, 10), (2, 2, 20);
CREATE TABLE odd (id int PRIMARY KEY, day date, moment timestamptz, sum float8, raw bytea, note text);
"""
ODD_VALUES = r"""'2024-04-03', '-infinity', 0.1::float8 + 0.2, '\x00ff5c27', E'tab\t \\N "é" \n😀'"""
TABLES = (
    *("accounts", "flags", "cases", "events", "pairs", "cards", "payments", "odd"),
    TableSpec("public", "people", ("id", "city")),
)
STATE = "SELECT sum(balance), (SELECT count(*) FROM bank.flags WHERE kind = 'half') FROM bank.accounts"


class Conformance:
    """The tests share one running capture, and each leaves every mirror ready."""

    @pytest.fixture(scope="class")
    @classmethod
    def unstarted(cls):
        """A Rig for the reader under test, on an empty source and a migrated store."""
        raise NotImplementedError

    @classmethod
    def connect_reader(cls, rig):
        """For a reader that needs work between making the tables and starting."""

    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, unstarted):
        database = value(unstarted.source_url, "SELECT current_database()")
        unstarted.source(f"{SCHEMA} INSERT INTO odd VALUES (1, {ODD_VALUES})")
        cls.pin_odd_settings(unstarted, database)
        unstarted.spec = unstarted.listing(*TABLES)
        cls.connect_reader(unstarted)
        unstarted.declare(*TABLES)
        unstarted.start()
        unstarted.catch_up()
        unstarted.watch_readiness()
        return unstarted

    @classmethod
    def pin_odd_settings(cls, rig, database):
        for setting in ("DateStyle = 'SQL, DMY'", "extra_float_digits = 0", "bytea_output = escape"):
            rig.source(f"ALTER DATABASE {database} SET {setting}")

    def assert_streamed(self, rig, *tables):
        """Equal by way of the stream: a fresh copy would hide a wrong change."""
        rig.assert_equal(*tables)
        assert [rig.was_not_ready(table) for table in tables] == [""] * len(tables)

    def test_the_first_copy_equals_the_source(self, rig):
        assert rig.store("SELECT count(*) FROM bank.accounts") == [(10,)]
        assert rig.differences() == {}

    def test_inserts_updates_and_deletes_arrive(self, rig):
        rig.source("INSERT INTO pairs VALUES ('x', 1, 'a'), ('x', 2, ''), ('y', 1, NULL), ('z', 9, 'gone')")
        rig.catch_up()
        rig.source("""
            UPDATE pairs SET note = NULL WHERE a = 'x' AND b = 1; DELETE FROM pairs WHERE a = 'z';
            UPDATE pairs SET b = 3 WHERE b = 2; INSERT INTO pairs VALUES ('x', 2, 'again');
            DELETE FROM pairs WHERE a = 'y'; INSERT INTO pairs VALUES ('y', 1, 'back');
            INSERT INTO pairs VALUES ('brief', 1, ''); DELETE FROM pairs WHERE a = 'brief'""")
        self.assert_streamed(rig, "pairs")

    @pytest.mark.parametrize("note", ["NULL", "", " {a,b} ", "é'", 'a"b', "a\\nb", "a\nb\t\x01"])
    def test_a_text_arrives_as_it_was_written(self, rig, note):
        rig.source("INSERT INTO pairs VALUES (md5(%(note)s), 1, %(note)s)", {"note": note})
        self.assert_streamed(rig, "pairs")

    def test_c1_a_large_value_survives_an_update_and_a_new_key(self, rig):
        changes = (
            "UPDATE cases SET status = 'closed' WHERE id = {0}; UPDATE cases SET id = id + 1 WHERE id = {0}"
        )
        rig.source(f"INSERT INTO cases VALUES (7, 'open', {LARGE_TEXT}); {changes.format(7)}")
        rig.source(f"INSERT INTO cases VALUES (17, 'open', {LARGE_TEXT}), (27, 'open', {LARGE_TEXT})")
        rig.catch_up()
        rig.source(f"{changes.format(17)}; UPDATE cases SET status = NULL WHERE id = 27")
        rig.assert_equal("cases")
        assert rig.store("SELECT id, length(body) FROM bank.cases ORDER BY id") == [
            (8, 20480),
            (18, 20480),
            (27, 20480),
        ]

    def test_c2_overlapping_transactions_apply_once_in_commit_order(self, rig):
        with psycopg.connect(rig.source_url) as first:
            with first.cursor().copy("COPY flags FROM STDIN") as copy:
                for number in range(1000, 1500):
                    copy.write_row((number, "first"))
            rig.source("INSERT INTO flags VALUES (1, 'second')")
            rig.catch_up()
            assert rig.store("SELECT kind, count(*) FROM bank.flags GROUP BY kind") == [("second", 1)]
            rig.stop()
            first.execute("UPDATE flags SET kind = 'overwritten by first' WHERE id = 1")
        rig.start()
        self.assert_streamed(rig, "flags")

    def test_a_transaction_is_seen_whole_or_not_at_all(self, rig):
        rig.catch_up()
        before = rig.store(STATE)
        with psycopg.connect(rig.store_url) as blocker:
            blocker.execute("LOCK bank.flags IN SHARE MODE")
            rig.source("""
                UPDATE accounts SET balance = balance + 5 WHERE id = 1;
                INSERT INTO events SELECT 'filler', repeat('x', 500) FROM generate_series(1, 4000);
                INSERT INTO flags VALUES (2, 'half')""")
            pid = rig.until_blocked()
            assert rig.store("SELECT backend_xid IS NOT NULL FROM pg_stat_activity WHERE pid = %s", [pid])[0][
                0
            ]
            assert rig.store(STATE) == before
        rig.catch_up()
        assert rig.store(STATE) == [(before[0][0] + 5, 1)]

    def test_a_table_without_a_key_keeps_its_duplicates(self, rig):
        rig.source("DELETE FROM events; INSERT INTO events SELECT 'same', NULL FROM generate_series(1, 4)")
        rig.source(f"INSERT INTO events VALUES ('large', {LARGE_TEXT})")
        rig.catch_up()
        one = "ctid = (SELECT min(ctid) FROM events WHERE kind = 'same')"
        rig.source(f"""
            DELETE FROM events WHERE {one}; UPDATE events SET kind = 'other' WHERE {one};
            UPDATE events SET kind = 'still large' WHERE kind = 'large'""")
        self.assert_streamed(rig, "events")
        assert rig.store("SELECT count(*) FROM bank.events WHERE kind = 'same'") == [(2,)]

    def test_truncate_leaves_open_snapshots_their_rows(self, rig):
        rig.source("INSERT INTO flags VALUES (3, 'old')")
        rig.catch_up()
        with connect(rig.store_url) as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            rig.source(
                "INSERT INTO flags VALUES (4, 'lost'); TRUNCATE flags; INSERT INTO flags VALUES (5, 'new')"
            )
            self.assert_streamed(rig, "flags")
            assert reader.execute("SELECT kind FROM bank.flags WHERE id IN (3, 5)").fetchall() == [("old",)]

    def test_a_column_list_keeps_other_columns_out(self, rig):
        rig.source(
            "INSERT INTO people VALUES (2, 'secret 2', 'Lima'); UPDATE people SET secret = 's' WHERE id = 1"
        )
        self.assert_streamed(rig, "people")
        assert rig.store("SELECT * FROM bank.people ORDER BY id") == [(1, "Oslo"), (2, "Lima")]

    def test_c5_identity_and_generated_columns_are_the_sources(self, rig):
        rig.source("UPDATE cards SET balance = 30; INSERT INTO cards (credit, balance) VALUES (9, 4)")
        self.assert_streamed(rig, "cards")
        assert rig.store("SELECT id, available FROM bank.cards ORDER BY id") == [(500, 70), (501, 5)]

    def test_c7_values_are_exact_whatever_the_sources_settings(self, rig):
        rig.source(f"INSERT INTO odd VALUES (2, {ODD_VALUES})")
        self.assert_streamed(rig, "odd")
        exact = f"SELECT id FROM bank.odd WHERE (day, moment, sum, raw, note) = ({ODD_VALUES}) ORDER BY id"
        assert rig.store(exact) == [(1,), (2,)]

    def test_partitions_reach_one_mirror(self, rig):
        rig.source(
            "INSERT INTO payments VALUES (3, 2, 30), (4, 1, 40); UPDATE payments SET month = 2 WHERE id = 1"
        )
        self.assert_streamed(rig, "payments")

    def test_a_barrier_waits_for_earlier_commits(self, rig):
        rig.catch_up()
        with rig.paused():
            rig.source("SET synchronous_commit = off; INSERT INTO flags VALUES (6, 'late')")
            assert not rig.cross(timeout_ms=300)
        assert rig.cross()
        assert rig.store("SELECT kind FROM bank.flags WHERE id = 6") == [("late",)]

    def test_a_quiet_source_stays_fresh(self, rig):
        now = value(rig.source_url, "SELECT extract(epoch FROM now())")
        fresh = "SELECT extract(epoch FROM commit_time) > %s FROM onemoment.watermarks"
        until(lambda: value(rig.store_url, fresh, [now]), "a heartbeat")

    def test_verify_finds_damage_and_resync_mends_it(self, rig):
        rig.store("UPDATE bank.accounts SET status = 'wrong' WHERE id = 3")
        _, [found] = verify(rig.spec, rig.store_url, ["accounts"], pause_max_s=60)
        assert (found.missing, found.extra, found.keys) == (1, 1, ("(3)",))
        resync(rig.spec, rig.store_url, ["accounts"])
        self.assert_streamed(rig, "accounts")

    def test_c4_a_column_added_with_a_default_reaches_old_rows(self, rig):
        rig.source("ALTER TABLE pairs ADD COLUMN tier text DEFAULT 'basic'")
        assert rig.cross()
        assert "pairs" in rig.problems() or rig.differences("pairs") == {}
        rig.source("INSERT INTO pairs VALUES ('new', 1, NULL, 'gold')")
        rig.assert_equal("pairs")

    def test_c6_a_detached_partitions_rows_leave(self, rig):
        rig.source("""
            CREATE TABLE payments_3 PARTITION OF payments FOR VALUES IN (3);
            INSERT INTO payments VALUES (5, 3, 50); ALTER TABLE payments DETACH PARTITION payments_2""")
        assert rig.cross()
        assert "payments" in rig.problems() or rig.differences("payments") == {}
        rig.assert_equal("payments")


class TestPgoutput(Conformance):
    @pytest.fixture(scope="class")
    @classmethod
    def unstarted(cls, module_databases):
        with Rig(module_databases.empty(), module_databases.store()) as rig:
            yield rig


class TestPostgres15(Conformance):
    """As both source and store."""

    @pytest.fixture(scope="class")
    @classmethod
    def unstarted(cls):
        with (
            scratch_server(postgres_15()) as server,
            Databases(server) as databases,
            Rig(databases.empty(), databases.store()) as rig,
        ):
            assert value(rig.source_url, "SHOW server_version").startswith("15.")
            yield rig

    def test_c5_a_generated_column_that_the_store_cannot_compute_is_refused(self, rig):
        rig.source("""
            CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN $1 * 2;
            CREATE TABLE doubled (id int PRIMARY KEY, double int GENERATED ALWAYS AS (twice(id)) STORED)""")
        [problem] = inspect_source(rig.listing("doubled"))
        assert (problem.code, '"double" of public.doubled' in problem.message) == ("generated_column", True)
        assert inspect_source(rig.listing(TableSpec("public", "doubled", ("id",)))) == []
