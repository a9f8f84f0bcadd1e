"""Vectors that the source holds, in numbers that bring in the HNSW index."""

import json
import math

import psycopg
import pytest

from onemoment.errors import OnemomentError
from onemoment.runtime.setup import set_up
from onemoment.search.indexer import Indexer
from onemoment.search.models import name_model
from tests.search.cases import ids, stamp
from tests.support.postgres import run
from tests.support.projects import PATIENT, live, project_at, write_project
from tests.support.waiting import eventually

pytestmark = pytest.mark.views_and_state

FILES = {
    "onemoment.toml": """
[sources.bank]
url = "${UNSET_SOURCE_URL}"
tables = ["cases"]
[search.cases]
table = "bank.cases"
vector = "embedding"
[contexts.near]
params = { to = "vector", first = "bigint", step = "bigint" }
sql = "near.sql"
""",
    "near.sql": """
-- section: hits search cases for :to top 5
SELECT region, id FROM bank.cases WHERE id >= :first AND id % :step = 0 -- A closing comment.
""",
}
HNSW = "SELECT indexrelid FROM pg_stat_user_indexes WHERE indexrelname LIKE 'cases__hnsw%'"


def source(rows):
    """Case n lies at angle 3n/rows on a circle, so that lower ids are nearer to [1, 0]."""
    return f"""
    CREATE TABLE cases (region text DEFAULT 'north', id int, embedding real[], PRIMARY KEY (region, id));
    INSERT INTO cases (id, embedding)
    SELECT n, ARRAY[cos(n * 3.0 / {rows}), sin(n * 3.0 / {rows})] FROM generate_series(1, {rows}) n;
    """


async def near(cases, to=(1, 0), first=0, step=1, embedded=True):
    return await cases.read("near", {"to": list(to), "first": first, "step": step}, embedded=embedded)


@pytest.mark.parametrize("rows", [2_400, pytest.param(50_000, marks=pytest.mark.slow)])
async def test_s1_a_filter_gets_k_hits_whenever_k_exist(databases, tmp_path, rows):
    async with live(databases, write_project(tmp_path, FILES), source(rows), in_place=True) as cases:
        await eventually(lambda: cases.store(HNSW), "the HNSW index", 240)
        to = (math.cos(-0.5), math.sin(-0.5))
        assert ids(await near(cases, to)) == [1, 2, 3, 4, 5]
        step = rows // 12
        assert ids(await near(cases, to, step=step)) == [step * n for n in range(1, 6)]
        half = rows // 2
        assert ids(await near(cases, to, first=half)) == list(range(half, half + 5))
        # The control: the index alone, filtered, finds none of those.
        alone = f"""SELECT count(*), count(*) FILTER (WHERE k2 >= {half})
            FROM onemoment.search_indexes, onemoment_search.cases__nearest(model ->> 'id', %s, 100)"""
        assert cases.store(alone, [json.dumps(to)]) == [(100, 0)]
        await eventually(lambda: cases.store(HNSW + " AND idx_scan > 0"), "a scan of the HNSW index")

        cases.source("DELETE FROM cases WHERE id <= 200")
        assert ids(await near(cases, to, embedded=False)) == [201, 202, 203, 204, 205]


async def test_a_bad_vector_holds_back_no_other_row(databases, tmp_path):
    async with live(databases, write_project(tmp_path, FILES), source(3), in_place=True) as cases:
        await near(cases)
        cases.source(
            "INSERT INTO cases (id, embedding) VALUES (4, '{0,0}'), (5, '{NaN,1}'), (6, '{}'), (7, NULL),"
            " (8, '{NULL,1}'), (9, '{1,0,0}'), (10, '{3e38,0}')"
        )
        await eventually(
            lambda: cases.store("SELECT FROM onemoment.search_indexes WHERE problem IS NOT NULL")
        )
        found = await near(cases, embedded=False)
        assert (ids(found), stamp(found)["behind"]) == ([10, 1, 2, 3], 1)
        assert "3 dimensions where the others have 2" in stamp(found)["problem"]
        assert ids(await near(cases, (0, 0), embedded=False)) == []
        with pytest.raises(OnemomentError, match="has 3 dimensions"):
            await near(cases, (1, 0, 0), embedded=False)


async def test_a_table_that_never_rests_still_gets_its_hnsw_index(databases, tmp_path):
    url = databases.store()
    run(url, source(1_100))
    project = project_at(write_project(tmp_path, FILES), url)
    set_up(project, url, PATIENT)
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as store:
        indexer = Indexer(store, project, project.search["cases"], name_model(project))

        async def step_after_a_change():
            await store.execute("UPDATE cases SET embedding[1] = embedding[1] + 1 WHERE id = 1")
            await indexer.step()
            return run(url, HNSW)

        await eventually(step_after_a_change, "the HNSW index")
