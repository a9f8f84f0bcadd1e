"""What a project may declare beyond the first one, and what editing it keeps."""

from decimal import Decimal

import pytest
import pytest_asyncio

from onemoment import exact_json
from onemoment.core import Attempt, Caller, Read
from onemoment.errors import OnemomentError
from onemoment.project.problems import InvalidProject
from tests.support.projects import BANK, FIRST_PROJECT, live, write_project

SOURCE = """
CREATE SCHEMA "Sales";
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE DOMAIN cents AS bigint;
CREATE TABLE "Sales"."Line Items" (
    id int PRIMARY KEY, owner int, amount numeric, note text, mood mood,
    tags text[], extra jsonb, paid cents, at timestamptz);
INSERT INTO "Sales"."Line Items"
SELECT n, n / 10, n, 'a', 'calm', '{"x,y", NULL}',
       '{"rate": 0.10000000000000000001}', 5, '2030-01-01 00:00+00'
FROM generate_series(0, 99) n;
"""
FILES = {
    "onemoment.toml": """
[sources.app]
url = "${APP_URL}"
tables = ['"Sales"."Line Items"']

[state.notes]
sql = "notes.sql"
subject = { owner = "owner" }

[contexts.items]
params = { owner = "int" }
sql = "items.sql"

[contexts.echo]
sql = "echo.sql"
params.ids = { type = "bigint[]", max_items = 4, optional = true }
params.size = { type = "int", min = 1, max = 10, default = 3 }
params.colour = { type = "text", enum = ["red", "100% blue"], optional = true }
params.words = { type = "text", max_length = 5, optional = true }
params.day = { type = "date", min = 2030-01-01, optional = true }
params.sure = { type = "boolean", default = false }
params.extra = { type = "jsonb", optional = true }

[actions.note]
context = "items"
params = { for_owner = "int" }
subjects = { owner = "owner" }
depends_on = { items = ["id", "amount"] }
sql = "note.sql"

[actions.copy_first]
context = "items"
subjects = { owner = "owner" }
sql = "copy_first.sql"
""",
    "notes.sql": "CREATE TABLE state.notes (owner int PRIMARY KEY, agent text NOT NULL);",
    "items.sql": """
-- section: items limit 3
SELECT id, amount, note FROM app."Line Items" WHERE owner = :owner ORDER BY id;
-- section: first one optional
SELECT * FROM app."Line Items" WHERE id = :owner * 10;
""",
    "echo.sql": """
-- section: echo one
SELECT :ids AS ids, :size AS size, :colour AS colour, :words AS words, :day AS day, :sure AS sure,
       :extra AS extra,
       ':size -- section: no' AS quoted, $x$:size;$x$ AS dollars, (ARRAY[1, 2, 3])[2:3] AS slice /* :nope */;
""",
    "note.sql": """
-- guard: known
SELECT nullif(:for_owner, 0) > 0;
-- write: note "There is a note already."
INSERT INTO state.notes (owner, agent) VALUES (:for_owner, :agent) ON CONFLICT DO NOTHING;
""",
    "copy_first.sql": """
-- write: copy
UPDATE app."Line Items" AS item
SET mood = :first.mood, tags = :first.tags, extra = :first.extra, paid = :first.paid + 1, at = :first.at
WHERE item.id = :first.id + 1 RETURNING tags, extra, paid, mood, at;
-- write: note
INSERT INTO state.notes (owner, agent) VALUES (:owner, :agent) ON CONFLICT DO NOTHING RETURNING agent;
""",
}
in_module_loop = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(
    scope="module", loop_scope="module", params=[False, True], ids=["captured", "in_place"]
)
async def app(request, module_databases, tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"), FILES)
    async with live(module_databases, folder, SOURCE, in_place=request.param) as app:
        yield app


@in_module_loop
async def test_the_check_covers_the_rows_that_were_cut_off(app):
    context = await app.read("items", {"owner": 1})
    assert (len(context["sections"]["items"]), context["truncated"]) == (
        3,
        {"items": {"shown": 3, "total": 10}},
    )
    app.source("""UPDATE "Sales"."Line Items" SET note = 'b', amount = 18.00 WHERE id = 18""")
    assert (await app.act("note", context, {"for_owner": 1}, dry_run=True))["refusal"]["code"] == "dry_run"
    app.source('UPDATE "Sales"."Line Items" SET amount = 0 WHERE id = 19')
    assert (
        "among the rows not shown" in (await app.act("note", context, {"for_owner": 1}))["refusal"]["message"]
    )


@in_module_loop
async def test_without_depends_on_every_column_counts(app):
    context = await app.read("items", {"owner": 2})
    app.source("""UPDATE "Sales"."Line Items" SET note = 'b' WHERE id = 29""")
    assert (await app.act("copy_first", context))["refusal"]["code"] == "dependency_changed"


@in_module_loop
async def test_section_values_reach_a_write_exactly_and_state_is_written_with_it(app):
    receipt = (await app.read("items", {"owner": 3}))["receipt"]
    reply = exact_json.loads(await app.core.act(Caller(), Attempt("copy_first", receipt, {})))
    copied = {
        "tags": ["x,y", None],
        "extra": {"rate": Decimal("0.10000000000000000001")},
        "paid": "6",
        "mood": "calm",
    }
    assert reply["result"] == {
        "copy": [copied | {"at": "2030-01-01T00:00:00+00:00"}],
        "note": [{"agent": "local"}],
    }


@in_module_loop
async def test_a_state_write_that_would_miss_keeps_the_source_unwritten(app):
    context = await app.read("items", {"owner": 4})
    noted = await app.act("note", context, {"for_owner": 4}, idempotency_key="a1")
    with pytest.raises(OnemomentError, match="key_reused"):
        await app.act("copy_first", context, idempotency_key="a1")
    assert (await app.act("copy_first", context))["refusal"]["code"] == "write_missed"
    assert app.source('SELECT paid FROM "Sales"."Line Items" WHERE id = 41') == [(5,)]
    again = await app.act("note", noted["context"], {"for_owner": 4})
    assert again["refusal"]["message"] == "There is a note already."


@in_module_loop
async def test_a_null_guard_refuses_and_an_unlocked_subject_is_never_written(app):
    context = await app.read("items", {"owner": 50})
    assert context["sections"] == {"items": [], "first": None}
    assert (await app.act("note", context, {"for_owner": 0}))["refusal"]["guard"] == "known"
    assert "subject_not_locked" in (await app.act("note", context, {"for_owner": 51}))["refusal"]["message"]


@in_module_loop
@pytest.mark.own_database
async def test_parameters_are_listed_defaulted_and_kept_as_text(app):
    given = {"ids": '[3, "1", 3]', "colour": "100% blue", "words": "[1]", "day": "2030-04-03", "size": None}
    assert (await app.read("echo", given | {"extra": '{"a": 1}'}))["sections"]["echo"] == given | {
        "extra": {"a": 1},
        "ids": ["3", "1", "3"],
        "size": 3,
        "sure": False,
        "quoted": ":size -- section: no",
        "dollars": ":size;",
        "slice": [2, 3],
    }
    at_the_bounds = {"ids": [1] * 4, "size": 10, "words": "12345", "day": "2030-01-01"}
    assert (await app.read("echo", at_the_bounds))["sections"]["echo"]["size"] == 10


@in_module_loop
@pytest.mark.own_database
@pytest.mark.parametrize(
    "given",
    [
        {"ids": [1] * 5},
        {"ids": [1, None]},
        {"ids": 1},
        {"size": 11},
        {"size": 0},
        {"colour": "green"},
        {"words": "123456"},
        {"day": "03/04/2030"},
        {"day": "2029-12-31"},
        {"day": "2030-02-30"},
        {"sure": "maybe"},
    ],
)
async def test_a_parameter_past_its_bounds_is_named(app, given):
    with pytest.raises(OnemomentError, match=f'invalid_parameter: "{next(iter(given))}" must be'):
        await app.read("echo", given)


@in_module_loop
async def test_one_call_reads_at_most_32_contexts(app):
    assert await app.core.read_many(Caller(), [Read("echo", {})] * 32)
    with pytest.raises(OnemomentError, match="invalid_reads"):
        await app.core.read_many(Caller(), [Read("echo", {})] * 33)


async def test_editing_a_project_keeps_its_state_ledger_and_receipts(databases, tmp_path):
    folder = write_project(tmp_path, {}, base=FIRST_PROJECT)
    async with live(databases, folder, BANK) as bank:
        first = await bank.act(
            "raise_limit", await bank.read("credit_limit", {"account_id": 1}), {"new_limit": 6000}
        )
        urls = bank.store_url, bank.source_url

    def edit(name, old, new):
        write_project(folder, {name: (folder / name).read_text().replace(old, new)})

    edit("raise_limit.sql", "14000", "11500")
    edit(
        "limits.sql",
        "amount numeric NOT NULL",
        "amount numeric NOT NULL CHECK (amount > 0), why text DEFAULT 'asked'",
    )
    async with live(databases, folder, urls=urls) as bank:
        assert (await bank.act("raise_limit", first["context"], {"new_limit": 7000}))["refusal"][
            "guard"
        ] == "under_cap"
        assert (await bank.act("raise_limit", first["context"], {"new_limit": -1}))["refusal"][
            "code"
        ] == "constraint_violated"

    edit("limits.sql", "why text", "reason text")
    with pytest.raises(InvalidProject, match=r"(?s)state_differs.*why.*-- change:"):
        async with live(databases, folder, urls=urls):
            pass
    edit("limits.sql", ";", ";\n-- change: name_reason\nALTER TABLE state.limits RENAME why TO reason;")
    for _ in range(2):
        async with live(databases, folder, urls=urls) as bank:
            assert bank.store("SELECT amount, reason, version FROM state.limits") == [(6000, "asked", 1)]
            assert bank.store("SELECT count(*) FROM onemoment.ledger") == [(3,)]
