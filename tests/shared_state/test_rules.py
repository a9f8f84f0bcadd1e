"""What holds, claims, budgets and once-marks allow, and when they lapse."""

import asyncio
from dataclasses import replace

import psycopg
import pytest

from onemoment.core import Caller
from onemoment.errors import OnemomentError
from onemoment.limits import Limits
from onemoment.project.load import load_project
from onemoment.project.problems import InvalidProject
from onemoment.runtime.setup import set_up
from tests.shared_state.conftest import PROJECT
from tests.support.locks import holding, until_waiting
from tests.support.projects import write_project
from tests.support.waiting import eventually

pytestmark = [pytest.mark.views_and_state, pytest.mark.asyncio(loop_scope="module")]
OTHER = Caller("other")


def why(reply):
    assert reply["outcome"] == "refused"
    return reply["refusal"]["message"]


async def reserve(shared, account, agent, **params):
    return (await shared.do("reserve", account, agent, **params))["result"]["hold"][0]["hold_id"]


async def available(shared, account):
    return (await shared.read("account", {"account": account}))["sections"]["funds"]["available"]


async def until_passed(shared, table, account):
    query = f"SELECT bool_and(expires_at < now()) FROM state.{table} WHERE subject_id = %s"
    await eventually(lambda: shared.store(query, [account])[0][0], "the expiry")


async def test_availability_counts_open_holds_to_the_last_cent(shared, account, agent):
    await reserve(shared, account, agent, amount="99.99")
    assert await available(shared, account) == "0.01"
    assert "only 0.01 is available" in why(await shared.do("reserve", account, agent, amount="0.02"))
    await reserve(shared, account, agent, amount="0.01")


async def test_a_partial_capture_frees_the_rest_and_ends_the_hold(shared, account, agent):
    hold = await reserve(shared, account, agent, amount=80)
    for amount in (81, 0, -5):
        assert "at most the 80 that is held" in why(await shared.do("capture", hold, agent, amount=amount))
    assert (await shared.do("capture", hold, agent, amount=30))["result"] == {"hold": [{"captured": "30"}]}
    assert await available(shared, account) == "70"
    assert "already captured" in why(await shared.do("capture", hold, agent))
    assert (await shared.do("release_hold", hold, agent))["refusal"]["guard"] == "is_open"


async def test_only_its_agent_releases_a_hold(shared, account, agent):
    hold = await reserve(shared, account, agent, amount=80)
    assert (await shared.do("release_hold", hold, OTHER))["refusal"]["guard"] == "placed_by_you"
    released = await shared.do("release_hold", hold, agent)
    assert released["context"]["sections"]["hold"]["status"] == "released"
    assert await available(shared, account) == "100"
    assert "already released" in why(await shared.do("capture", hold, agent))


async def test_an_expired_hold_stops_counting_and_cannot_be_captured(shared, account, agent):
    hold = await reserve(shared, account, agent, amount=100, lasts="0.02 seconds")
    await until_passed(shared, "holds", account)
    assert await available(shared, account) == "100"
    assert "already expired" in why(await shared.do("capture", hold, agent))
    await reserve(shared, account, OTHER, amount=100)


async def test_a_receipt_from_before_the_expiry_does_not_revive_a_hold(shared, account, agent):
    hold = await reserve(shared, account, agent, amount=100)
    capture = await shared.prepare("capture", hold, agent)
    shared.store("UPDATE state.holds SET expires_at = now() WHERE id = %s", [hold])
    assert "already expired" in why(await capture())


async def test_a_negative_amount_cannot_refill_a_hold_or_a_budget(shared, account, agent):
    assert "above zero" in why(await shared.do("reserve", account, agent, amount=-1))
    assert "zero or more" in why(await shared.do("spend", account, agent, amount=-1))


async def test_only_the_owner_writes_renews_and_releases(shared, account, agent):
    assert (await shared.do("add_note", account, agent))["refusal"]["guard"] == "owned"
    first = await shared.do("take_claim", account, agent, lease_seconds=600)
    for stranger in (OTHER, replace(agent, conversation="another")):
        for action in ("add_note", "take_claim", "release_claim"):
            reply = await shared.do(action, account, stranger)
            assert reply["refusal"]["code"] == "guard_failed"
        assert reply["context"]["sections"]["claim"]["is_yours"] is False
    renewed = await shared.do("take_claim", account, agent, lease_seconds=3600)
    assert renewed["result"]["claim"][0]["expires_at"] > first["result"]["claim"][0]["expires_at"]
    for action, caller in [("add_note", agent), ("release_claim", agent), ("take_claim", OTHER)]:
        assert (await shared.do(action, account, caller))["outcome"] == "committed"


async def test_a_claim_whose_lease_has_passed_goes_to_the_next_agent(shared, account, agent):
    await shared.do("take_claim", account, agent, lease_seconds=1)
    late_note = await shared.prepare("add_note", account, agent)
    await until_passed(shared, "claims", account)
    assert (await shared.do("take_claim", account, OTHER))["outcome"] == "committed"
    assert (await late_note())["refusal"]["guard"] == "owned"


@pytest.mark.parametrize("lease_left", ["0 seconds", "1 hour"])
async def test_a_lease_is_judged_after_the_wait_for_the_lock(shared, account, agent, lease_left):
    await shared.do("take_claim", account, agent)
    add_note = await shared.prepare("add_note", account, agent)
    with holding(shared.store_url, "SELECT onemoment.lock_subjects(%s)", [[f"account:{account}"]]):
        waiting = asyncio.ensure_future(add_note())
        await until_waiting(shared.store_url)
        shorten = "UPDATE state.claims SET expires_at = now() + %s::interval WHERE subject_id = %s"
        shared.store(shorten, [lease_left, account])
    assert (await waiting)["outcome"] == ("committed" if lease_left == "1 hour" else "refused")


async def test_a_lease_has_a_greatest_length(shared, account, agent):
    with pytest.raises(OnemomentError, match="invalid_parameter"):
        await shared.do("take_claim", account, agent, lease_seconds=3601)


async def test_every_period_of_a_budget_applies(shared, account, agent):
    reply = await shared.do("spend", account, agent, amount=100)
    assert reply["result"]["account_budget"] == [{"amount_left": "0", "count_left": 4}]
    assert "only 0 left over 1 day" in why(await shared.do("spend", account, agent, amount=1))
    shared.store(
        "UPDATE state.spending SET spent_at = spent_at - interval '1 day' WHERE subject_id = %s", [account]
    )
    assert "only 50 left." in why(await shared.do("spend", account, agent, amount=51))
    assert (await shared.do("spend", account, agent, amount=50))["outcome"] == "committed"


async def test_each_agent_sees_its_own_budget_and_a_named_one_replaces_the_default(shared, account, agent):
    await shared.do("spend", account, agent, amount=40)
    for caller, left in [(agent, "260"), (Caller("idle"), "300"), (Caller("senior"), "1000")]:
        context = await shared.read("my_budgets", {}, caller)
        assert [budget["amount_left"] for budget in context["sections"]["my_budgets"]] == [left]
    [(from_sql,)] = shared.store("SELECT onemoment.get_decision_context('my_budgets')")
    assert from_sql["sections"]["my_budgets"][0]["amount_left"] == "300"


async def test_a_budget_that_is_not_declared_allows_nothing(shared, account, agent):
    assert 'no budget "gifts"' in why(await shared.do("spend", account, agent, amount=0, budget="gifts"))


async def test_a_mark_is_true_for_every_agent_until_it_lapses(shared, account, agent):
    await shared.do("contact", account, agent, lasts="0.02 seconds")
    await until_passed(shared, "marks", account)
    assert (await shared.do("contact", account, OTHER))["result"] == {"mark": [{"expires_at": None}]}
    reply = await shared.do("contact", account, agent)
    assert why(reply).startswith("other already marked")
    assert reply["context"]["sections"]["marks"] == [{"mark": "contacted", "agent": "other"}]


@pytest.mark.parametrize("last_write_fails", [False, True])
async def test_one_action_changes_all_four_or_none(shared, account, agent, last_write_fails):
    if last_write_fails:
        await shared.do("contact", account, OTHER)
    await shared.do("everything", account, agent, amount=10)
    written = [
        len(shared.store(f"SELECT FROM state.{table} WHERE agent = %s", [agent.agent]))
        for table in ("claims", "holds", "spending", "marks")
    ]
    assert written == [0 if last_write_fails else 1] * 4


async def test_one_statement_reserves_on_every_subject_or_none(shared, account, agent):
    reply = await shared.do("reserve_each", account, agent, accounts=[account, "spare", account], amount=60)
    assert "only 40 is available" in why(reply)
    assert not shared.store("SELECT FROM state.holds WHERE agent = %s", [agent.agent])


async def test_a_guard_cannot_read_the_state_of_a_subject_that_is_not_locked(shared, account, agent):
    assert (await shared.do("peek", account, agent, other=account))["outcome"] == "committed"
    assert "subject_not_locked" in why(await shared.do("peek", account, agent, other="elsewhere"))


async def test_a_kind_that_the_action_does_not_lock_is_reported_before_it_runs(databases, tmp_path):
    guard = "-- guard: owned\nSELECT state.owns('case', :account, :clock);\n-- write: note\nSELECT 1 AS one;"
    write_project(tmp_path, {"add_note.sql": guard}, base=PROJECT)
    with pytest.raises(
        InvalidProject, match=r'add_note.sql:2.*state of "case", which "add_note" does not lock'
    ):
        set_up(load_project(tmp_path), databases.store(), Limits())


async def test_there_is_no_way_to_write_but_an_action(shared):
    with pytest.raises(psycopg.Error, match="outside_an_action"):
        shared.store("SELECT state.mark_once('account', '1', 'contacted')")
