"""The story. Each take has a customer of its own, and every value shown was read from a database."""

from decimal import Decimal

from onemoment.core import Core, Freshness
from onemoment.demo.agent import Json, ScriptedAgent
from onemoment.demo.bank import Bank
from onemoment.demo.timeline import Timeline, counted, money
from onemoment.errors import OnemomentError

NEW_LIMIT = 8000

_LEDGER = """
SELECT action, subjects[1], outcome, coalesce(kind, '-'),
       coalesce((SELECT string_agg(DISTINCT c ->> 'section', ', ') FROM jsonb_array_elements(changes) c), '-')
FROM onemoment.ledger ORDER BY attempted_at
"""


class Story:
    def __init__(self, core: Core, bank: Bank, timeline: Timeline, *, has_model: bool) -> None:
        self._core = core
        self._bank = bank
        self._show = timeline
        self._agent = ScriptedAgent(core, "limit-agent")
        self._freshness = Freshness(now=True, embedded=has_model)

    async def play(self) -> None:
        """Raises OnemomentError, after showing it, if a take does not end as it should."""
        await self._agent.read("credit_limit", self._freshness, account_id=1)  # Waits for the embeddings.
        outcomes = [await self._without(card=1), await self._with(card=3), await self._harmless(card=5)]
        await self._ledger()
        if outcomes != ["landed", "refused", "committed"]:
            message = f"The three raises ended as {', '.join(outcomes)}."
            raise OnemomentError("demo_went_wrong", message, "Please report this, with the output above.")

    async def _without(self, card: int) -> str:
        show, bank = self._show, self._bank
        show.heading("1. With separate reads and a plain write")
        await bank.run("spend_earlier", card=card)
        await bank.run("fill_caches")
        seen = await bank.run("account", card=card)
        velocity = await bank.run("cached_velocity", card=card)
        case = await bank.run("indexed_case")
        await show.event(0, "agent", f"reads card {card} from three systems, as of three moments")
        show.detail("account", _standing(seen, seen["flags"]))
        show.detail(
            "velocity",
            f"{counted(velocity['count'], 'payment')} this hour"
            f" (cache, {velocity['age'].seconds} s old; bank has {seen['payments']})",
        )
        show.detail("cases", f'"{case["title"]}" (index, {case["age"].seconds // 60} min old)')
        await self._payments_arrive(card)
        disputes = await bank.run("disputes", card=card)
        await show.event(9, "agent", f"asks the bank about disputes: {counted(disputes['count'], 'dispute')}")
        await self._other_card_is_stolen(card)
        await show.event(16, "agent", f"raises the limit to {money(NEW_LIMIT)} with a conditional UPDATE")
        raised = await bank.run(
            "plain_raise", card=card, new_limit=NEW_LIMIT, seen_limit=seen["credit_limit"]
        )
        now = await bank.run("account", card=card)
        outcome = "landed" if raised["count"] else "missed"
        flags, unseen = counted(now["flags"], "flag"), counted(now["payments"] - velocity["count"], "payment")
        verdict = f"The bank now says {money(now['credit_limit'])}, despite {flags} and {unseen}."
        show.outcome(outcome.upper(), verdict, is_safe=not raised["count"])
        return outcome

    async def _with(self, card: int) -> str:
        self._show.heading("2. The same 16 seconds, through onemoment")
        context = await self._read(card)
        sections = context["sections"]
        self._show.detail("velocity", f"{counted(sections['velocity']['count'], 'payment')} this hour")
        self._show.detail("cases", next((f'"{c["title"]}"' for c in sections["similar_cases"]), "none alike"))
        self._show.detail("receipt", context["receipt"])
        await self._payments_arrive(card)
        disputes = counted(len(sections["disputes"]), "dispute")
        await self._show.event(9, "agent", f"looks for disputes in its context: {disputes}")
        await self._other_card_is_stolen(card)
        return await self._raise_limit(card, context, should_commit=False)

    async def _harmless(self, card: int) -> str:
        self._show.heading("3. A change that the action does not depend on")
        context = await self._read(card)
        moved = await self._bank.run("move_house", card=card)
        before = context["sections"]["account"]["address"]
        await self._show.event(5, "bank", f"the address changes from {before} to {moved['address']}")
        return await self._raise_limit(card, context, should_commit=True)

    async def _read(self, card: int) -> Json:
        await self._bank.run("spend_earlier", card=card)
        context = await self._agent.read("credit_limit", self._freshness, account_id=card)
        age_ms, sections = context["stamp"]["age_ms"], context["sections"]
        await self._show.event(
            0, "agent", f"reads card {card} as one context, all of one moment, {age_ms} ms old"
        )
        self._show.detail("account", _standing(sections["account"], len(sections["flags"])))
        return context

    async def _payments_arrive(self, card: int) -> None:
        paid = await self._bank.run("buy_gift_cards", card=card)
        payments = counted(paid["count"], "payment")
        await self._show.event(
            5, "bank", f"{payments} arrive in a new category, {paid['category']}: {money(paid['total'])}"
        )

    async def _other_card_is_stolen(self, card: int) -> None:
        other = (await self._bank.run("report_other_card_stolen", card=card))["account_id"]
        await self._show.event(
            11, "bank", f"the customer's other card, {other}, is reported stolen: a flag is set"
        )

    async def _raise_limit(self, card: int, context: Json, *, should_commit: bool) -> str:
        show = self._show
        await show.event(16, "agent", f"calls raise_limit with {money(NEW_LIMIT)} and its receipt")
        reply = await self._agent.act("raise_limit", context, new_limit=NEW_LIMIT)
        outcome: str = reply["outcome"]
        limit = money((await self._bank.run("account", card=card))["credit_limit"])
        is_safe = (outcome == "committed") == should_commit
        if not (refusal := reply["refusal"]):
            show.outcome(outcome.upper(), f"The bank now says {limit}.", is_safe=is_safe)
            return outcome
        show.outcome(outcome.upper(), f"The bank still says {limit}. The agent is told why:", is_safe=is_safe)
        for change in refusal["changes"]:
            show.detail(change["section"], _describe(change))
        if not refusal["changes"]:
            show.detail(refusal["code"], refusal["message"])
        if fresh := reply["context"]:
            show.detail("next", f"a fresh context, receipt {fresh['receipt']}")
        return outcome

    async def _ledger(self) -> None:
        self._show.heading("Every attempt through onemoment is a row of onemoment.ledger")
        async with self._core.store.connection() as store:
            rows = await (await store.execute(_LEDGER)).fetchall()
        self._show.table(("action", "subject", "outcome", "kind", "what changed"), rows)


def _standing(account: Json, flags: int) -> str:
    return f"{account['status']}, limit {money(account['credit_limit'])}, {counted(flags, 'flag')}"


def _describe(change: Json) -> str:
    before, after = change["before"], change["after"]
    if change["column"]:
        shown = money if change["column"] == "total" else str
        return f"{change['column']} went from {shown(before)} to {shown(after)}"
    if change["section"] == "flags":
        return f"{len(after)} new: " + ", ".join(
            f"{flag['kind']} on card {flag['account_id']}" for flag in after
        )
    if change["section"] == "payments":
        categories = ", ".join(sorted({payment["category"] for payment in after}))
        return f"{len(after)} new: {categories}, {money(sum(Decimal(p['amount']) for p in after))} in all"
    return f"{len(after)} new, {len(before)} gone"
