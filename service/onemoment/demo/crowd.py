"""Keeps a served demo busy: the bank's traffic, and agents that take a moment to decide."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from decimal import Decimal
from functools import partial

import psycopg

from onemoment.core import Core
from onemoment.demo.agent import ScriptedAgent
from onemoment.demo.stage import CARDS
from onemoment.errors import OnemomentError

log = logging.getLogger(__name__)

EVENTS_PER_S = 20
_BUSY_CARDS = range(101, 401)  # Those that traffic.sql touches.
_OPEN_CASES = range(25, 31)


async def keep_busy(core: Core, bank_url: str) -> None:
    """Runs until cancelled."""
    scripts = {"limit": _review_a_limit, "checkout": _pay_with_a_hold, "support": _work_a_case}
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_repeat(partial(_traffic, bank_url)))
        for job, script in scripts.items():
            for number in (1, 2):
                tasks.create_task(_repeat(partial(script, ScriptedAgent(core, f"{job}-agent-{number}"))))


async def _repeat(script: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await script()
        except (OnemomentError, psycopg.Error) as error:  # The user is free to change the bank.
            log.warning("A script of the demo failed, and will start again: %s", error)
            await asyncio.sleep(5)


async def _think() -> None:
    await asyncio.sleep(random.uniform(1, 4))


async def _traffic(bank_url: str) -> None:
    event = (CARDS / "traffic.sql").read_bytes()
    async with await psycopg.AsyncConnection.connect(bank_url, autocommit=True) as bank:
        while True:
            await bank.execute(event)
            await asyncio.sleep(1 / EVENTS_PER_S)


async def _review_a_limit(agent: ScriptedAgent) -> None:
    context = await agent.read("credit_limit", account_id=random.choice(_BUSY_CARDS))
    await _think()
    if not context["sections"]["flags"]:
        limit = Decimal(context["sections"]["account"]["credit_limit"])
        await agent.act("raise_limit", context, new_limit=limit + random.choice((250, 500, 1000, 2000, 4500)))


async def _pay_with_a_hold(agent: ScriptedAgent) -> None:
    context = await agent.read("available_credit", account_id=random.choice(_BUSY_CARDS))
    amount = random.randrange(50, 900)
    reserved = await agent.act("reserve_credit", context, amount=amount)
    await _think()
    if reserved["outcome"] == "committed":
        hold = await agent.read("hold", hold_id=reserved["result"]["hold"][0]["hold_id"])
        if random.random() < 0.8:
            await agent.act("capture_hold", hold, amount=amount, category="travel")
        else:
            await agent.act("release_hold", hold)
    await _think()


async def _work_a_case(agent: ScriptedAgent) -> None:
    case_id = random.choice(_OPEN_CASES)
    claim = await agent.read("claim", subject_kind="case", subject_id=str(case_id))
    claimed = await agent.act("take_claim", claim, lease_seconds=60)
    await _think()
    if claimed["outcome"] != "committed":
        return
    case = await agent.read("support_case", case_id=case_id)
    await _think()
    if all(budget["count_left"] for budget in case["sections"]["customer_budgets"]):
        await agent.act("grant_credit", case, amount=random.choice((15, 25, 90)))
    if not case["sections"]["marks"]:
        await agent.act("contact_customer", case, message="We are looking into your case.")
    await _think()
    await agent.act("release_claim", claimed["context"] or claim)
