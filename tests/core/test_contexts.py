"""The first project's context: its values, its stamp and its freshness."""

import json

import psycopg
import pytest

from onemoment.errors import OnemomentError
from tests.support.locks import paused_capture
from tests.support.postgres import connect
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

FROM_SQL = "SELECT onemoment.get_decision_context('credit_limit', %s)"


async def test_sql_gives_the_same_json_and_its_receipt_works(card):
    served = await card.read()
    [(from_sql,)] = card.bank.store(FROM_SQL, [json.dumps({"account_id": card.id})])
    assert from_sql | {"receipt": 0, "stamp": 0} == served | {"receipt": 0, "stamp": 0}
    assert (await card.raise_to(from_sql, 6000))["outcome"] == "committed"


async def test_a_read_only_transaction_gets_no_receipt(card):
    with connect(card.bank.store_url) as analyst:
        analyst.execute("SET default_transaction_read_only = on")
        [context] = analyst.execute(FROM_SQL, [json.dumps({"account_id": card.id})]).fetchone()
    assert (context["receipt"], context["sections"]["account"]["status"]) == (None, "open")


async def test_m1_big_numbers_are_exact_and_an_empty_section_is_a_list(bank):
    bank.source(
        "INSERT INTO accounts VALUES (9007199254740993, 9007199254740995, 'open', '', 0.10000000000000000001)"
    )
    for id in (9007199254740993, "9007199254740993"):
        sections = (await bank.read("credit_limit", {"account_id": id}))["sections"]
        assert sections["account"]["customer_id"] == "9007199254740995"
        assert (sections["account"]["credit_limit"], sections["flags"]) == ("0.10000000000000000001", [])


@pytest.mark.parametrize(
    ("name", "params", "code", "words"),
    [
        ("credit_limit", {"account_id": 999_999}, "not_found", "account"),
        ("credit_limit", {"account_id": "7 OR 1=1"}, "invalid_parameter", "bigint"),
        ("credit_limit", {"account_id": 7.5}, "invalid_parameter", "bigint"),
        ("credit_limit", {"account_id": 2**63}, "invalid_parameter", "bigint"),
        ("credit_limit", {}, "invalid_parameter", "missing"),
        ("credit_limit", {"account": 7}, "invalid_parameter", "account_id"),
        ("credit_limit", [7], "invalid_parameter", "object"),
        ("credit_limits", {}, "unknown_context", 'Did you mean "credit_limit"'),
    ],
)
async def test_a_wrong_call_names_its_cause(bank, name, params, code, words):
    with pytest.raises(OnemomentError, match=words) as caught:
        await bank.read(name, params)
    assert caught.value.code == code


async def test_sql_errors_carry_the_code_and_the_hint(bank):
    with pytest.raises(psycopg.DatabaseError, match=r"(?s)unknown_context.*credit_limit") as caught:
        bank.store("SELECT onemoment.get_decision_context('nope')")
    assert caught.value.sqlstate == "OM404"


async def test_at_least_waits_for_a_position(card):
    card.pay()
    [(position,)] = card.bank.source("SELECT pg_current_wal_lsn()::text")
    context = await card.read(at_least={"bank": position})
    assert context["sections"]["velocity"]["count"] == "1"
    for wrong in ({"bank": "soon"}, {"bnak": position}):
        with pytest.raises(OnemomentError, match="invalid_freshness"):
            await card.read(at_least=wrong)


async def test_a_stalled_source_is_visibly_stale_and_can_be_refused(card, monkeypatch):
    assert (await card.read(max_staleness_ms=0))["receipt"]  # A barrier makes a quiet source fresh.
    monkeypatch.setattr(card.bank.core.catch_up, "timeout_ms", 200)
    with paused_capture(card.bank.store_url):

        async def is_old():
            return (await card.read(now=False))["stamp"]["age_ms"] > 300

        await eventually(is_old)
        with pytest.raises(OnemomentError, match="too_stale"):
            await card.read(max_staleness_ms=300)
        with pytest.raises(OnemomentError, match="source_behind"):
            await card.read(now=True)
