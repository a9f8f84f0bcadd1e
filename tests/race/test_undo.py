"""Rows come back exactly, whatever a change and the tables' own triggers did to them."""

import psycopg
import pytest

from onemoment.errors import OnemomentError
from onemoment.race.derive import derive_changes
from onemoment.race.related import find_related
from onemoment.race.tables import Table
from onemoment.race.undo import undoable
from tests.support.postgres import run

SCHEMA = """
CREATE TYPE mood AS ENUM ('calm', 'it''s 100%');
CREATE TABLE parents (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "Odd; name %s" text UNIQUE, ratio float8,
    seen timestamptz, twice int GENERATED ALWAYS AS (id * 2) STORED,
    doc json, bytes bytea, mood mood NOT NULL, tags text[], ok boolean);
CREATE TABLE children (id uuid PRIMARY KEY, parent_id int REFERENCES parents ON DELETE CASCADE, day date) ;
CREATE TABLE keyless (n int, note text) PARTITION BY RANGE (n);
CREATE TABLE low PARTITION OF keyless FOR VALUES FROM (0) TO (10);
CREATE TABLE high PARTITION OF keyless DEFAULT;
CREATE TABLE audit (said text);
CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END';
CREATE TRIGGER tell AFTER INSERT OR UPDATE OR DELETE ON parents FOR EACH ROW EXECUTE FUNCTION tell();
INSERT INTO parents ("Odd; name %s", ratio, seen, doc, bytes, mood, tags, ok)
VALUES ('''); DROP TABLE audit; -- :x', 0.1::float8 + 0.2, '2020-04-03',
        '{ "a":1 }', '\\x00ff', 'calm', '{a}', true),
       (NULL, 'NaN', '-infinity', NULL, NULL, 'calm', NULL, NULL);
INSERT INTO children VALUES (gen_random_uuid(), 1, '2020-01-02');
INSERT INTO keyless VALUES (1, 'a'), (1, 'a'), (2, NULL);
"""
TABLES = ("parents", "children", "keyless", "audit")


def contents(url):
    return [run(url, f"SELECT t::text FROM {table} t ORDER BY 1") for table in TABLES]


@pytest.fixture(scope="module")
def url(module_databases):
    url = module_databases.empty()
    run(url, SCHEMA)
    return url


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM parents",
        "SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3; UPDATE parents SET ratio = 1, seen = now()",
        "UPDATE parents SET id = DEFAULT WHERE id = 2",
        "UPDATE keyless SET n = n + 20",
        "INSERT INTO keyless VALUES (1, 'a')",
        "TRUNCATE parents, keyless CASCADE; INSERT INTO keyless VALUES (1, 'a')",
    ],
)
def test_a_change_by_anyone_is_undone(url, change):
    before = contents(url)
    with undoable(url, []) as database:
        run(url, change)
        assert contents(url) != before
        database.undo()
        assert contents(url) == before


def test_derived_changes_fit_any_column_and_keep_values_as_text(url):
    before, made = contents(url), set()
    statement = "SELECT FROM app.parents p JOIN app.children c ON c.parent_id = p.id WHERE p.id = :parent"
    with undoable(url, []) as database:
        tables = [Table(database.connection, "app", "public", name) for name in TABLES[:3]]
        related = find_related(tables, [statement], {"parent": "1"}, 2)
        for change in [change for table in tables for change in derive_changes(table, related[table])]:
            run(url, change.sql)
            assert database.count_writes(), change
            database.undo()
            made.add(change.name)
    assert contents(url) == before
    assert made >= {
        'app.parents (id 1): set mood to "it\'s 100%"',
        "app.parents (id 1): set ok to 'false'",
        "app.parents: insert a row",
        "app.children: insert a row with parent_id 1",
        "app.keyless (n 1, note a): delete",
    }


def test_what_a_killed_run_left_is_undone_by_the_next(url):
    before = contents(url)
    with pytest.raises(psycopg.OperationalError), undoable(url, []) as database:
        run(url, "DELETE FROM parents")
        run(url, "SELECT pg_terminate_backend(%s, 30000)", [database.connection.info.backend_pid])
    assert contents(url) != before
    with undoable(url, []):
        assert contents(url) == before


def test_two_runs_cannot_share_a_database(url):
    with undoable(url, []), pytest.raises(OnemomentError, match="race_running"), undoable(url, []):
        pass


def test_a_role_that_could_not_undo_is_refused_before_any_change(url):
    role = psycopg.conninfo.make_conninfo(url, options="-c role=pg_write_all_data")
    with pytest.raises(OnemomentError, match="cannot_undo"), undoable(role, []):
        pass
