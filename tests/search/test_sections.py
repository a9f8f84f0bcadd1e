import asyncio

import psycopg
import pytest

from onemoment.core import Read
from onemoment.project.problems import InvalidProject
from onemoment.runtime.setup import set_up
from tests.search.cases import SETTINGS, SOURCE, ask, cases_project, ids, stamp
from tests.support.postgres import run, value
from tests.support.projects import PATIENT, live, project_at

pytestmark = pytest.mark.views_and_state

FROM_SQL = "SELECT onemoment.get_decision_context('similar', jsonb_build_object('question', %s::text))"


async def test_the_default_model_finds_a_case_by_meaning(databases, tmp_path):
    async with live(databases, cases_project(tmp_path), SOURCE, in_place=True) as cases:
        found = await ask(cases, "I am still waiting to get my money back")
    assert (ids(found)[0], stamp(found)) == (3, {"behind": 0})


async def test_hits_come_best_first_with_scores_and_obey_the_filter(cases, endpoint):
    found = await ask(cases, "card stolen abroad")
    assert found["sections"]["hits"][0] == {"id": "1", "body": "card stolen abroad", "score": 1}
    assert ids(found)[:2] == [1, 2]
    cases.source("UPDATE cases SET status = 'closed' WHERE id = 1")
    cases.source("DELETE FROM cases WHERE id = 2")
    assert sorted(ids(await ask(cases, "card stolen abroad"))) == [3, 4]
    assert endpoint.keys == {"Bearer test-key"}


async def test_a_question_is_embedded_once_however_many_ask(cases, endpoint):
    await asyncio.gather(*(ask(cases, "stolen wallet") for _ in range(8)))
    await ask(cases, "stolen wallet", "blended")
    assert endpoint.times_embedded("stolen wallet") == 1


async def test_hybrid_ranking_lifts_a_rare_word_that_vectors_miss(cases, endpoint):
    endpoint.answers["chargeback QX'7731 card"] = [1] + [0] * 63
    endpoint.answers["dispute QX'7731"] = [0, 1] + [0] * 62
    for n in range(5, 9):
        endpoint.answers[f"unrelated {n}"] = [1, 0, n] + [0] * 61
    cases.source("INSERT INTO cases (id, body) SELECT n, 'unrelated ' || n FROM generate_series(5, 8) n")
    cases.source("INSERT INTO cases (id, body) VALUES (9, 'dispute QX''7731')")
    assert 9 not in ids(await ask(cases, "chargeback QX'7731 card"))
    assert ids(await ask(cases, "chargeback QX'7731 card", "blended"))[0] == 9


async def test_s2_texts_and_questions_with_no_direction_are_never_ranked(cases, endpoint):
    endpoint.answers = {"zeros": [0] * 64, "nothing": [], "nan": [float("nan")] * 64}
    cases.source(
        "INSERT INTO cases (id, body) VALUES"
        " (-1, ''), (-2, NULL), (-3, '  '), (-4, 'zeros'), (-5, 'nothing'), (-6, 'nan'),"
        " (5, 'fee charged twice')"
    )
    cases.source("UPDATE cases SET body = '' WHERE id IN (1, 2, 3)")
    found = await ask(cases, "fee charged twice")
    assert (ids(found), stamp(found)) == ([5, 4], {"behind": 0})
    for question in ("", " "):
        assert ids(await ask(cases, question)) == []
    endpoint.answers["fee"] = [0] * 64
    found = await ask(cases, "fee")
    assert (ids(found), stamp(found)["ranked_by"]) == ([5], "keywords")


async def test_sql_gives_the_same_json_as_the_service_or_says_that_it_used_keywords(cases):
    served = await ask(cases, "card stolen")
    from_sql = value(cases.store_url, FROM_SQL, ["card stolen"])
    assert (from_sql["sections"], stamp(from_sql)) == (served["sections"], {"behind": 0})

    unseen = value(cases.store_url, FROM_SQL, ["refunds"])
    assert (ids(unseen), stamp(unseen)) == ([3], {"behind": 0, "ranked_by": "keywords"})

    await asyncio.to_thread(cases.store, "CALL onemoment.embed_question('refunds', 60000)")
    embedded = value(cases.store_url, FROM_SQL, ["refunds"])
    assert (embedded["sections"], stamp(embedded)) == (
        (await ask(cases, "refunds"))["sections"],
        {"behind": 0},
    )


async def test_a_check_looks_up_the_served_hits_and_does_not_search_again(cases):
    first, second = await ask(cases, "card stolen"), await ask(cases, "card stolen")
    cases.source("INSERT INTO cases (id, body) VALUES (5, 'card stolen')")
    assert ids(await ask(cases, "card stolen"))[0] == 5
    assert (await cases.act("mark", first, {"id": 1}))["outcome"] == "committed"
    cases.source("UPDATE cases SET status = 'closed' WHERE id = 1")
    assert (await cases.act("mark", second, {"id": 2}))["refusal"]["code"] == "dependency_changed"


async def test_a_question_that_is_not_valid_text_is_left_to_the_store(cases, endpoint):
    reads = [Read("similar", {"question": q}) for q in ("a\0b", "\ud800", "x" * 10_001, ["card"], None)]
    assert await cases.core._questions.vectors([(read.context, read.params) for read in reads]) == {}


def test_waiting_for_a_question_with_no_service_ends_with_the_cause(databases, tmp_path, endpoint):
    url = databases.store()
    run(url, SOURCE)
    set_up(project_at(cases_project(tmp_path, endpoint), url), url, PATIENT)
    assert (endpoint.seen, value(url, "SELECT onemoment.search_behind('cases')")) == ([], 4)
    with pytest.raises(psycopg.Error, match="not embedded within 30 ms"):
        run(url, "CALL onemoment.embed_question('card', 30)")


HEADING = "-- section: hits search cases for :question top 3\n"


@pytest.mark.parametrize(
    ("settings", "section", "said"),
    [
        (SETTINGS.replace('text = "body"', 'text = "bdy"'), None, 'Did you mean "body"'),
        (SETTINGS.replace('text = "body"', 'vector = "id"'), None, "holds no vector"),
        (SETTINGS.replace('text = "body"', 'text = "body"\nlanguage = "englsh"'), None, 'mean "english"'),
        (SETTINGS + '[embeddings]\nmodel = "./absent"', None, "needs tokenizer.json"),
        (SETTINGS, "SELECT body FROM bank.cases", "does not select the key column id"),
        (SETTINGS, "SELECT id, 1 AS score FROM bank.cases", 'has a column "score"'),
    ],
    ids=["column", "vector", "language", "folder", "key", "score"],
)
def test_mistakes_are_named_before_anything_runs(databases, tmp_path, settings, section, said):
    url = databases.store()
    run(url, SOURCE)
    files = {"similar.sql": HEADING + section} if section else {}
    with pytest.raises(InvalidProject, match=said):
        set_up(project_at(cases_project(tmp_path, settings=settings, **files), url), url, PATIENT)
