"""Replies as a model reads them: receipt, `as_of` and age first, and nothing empty."""

from typing import Any

import msgspec

from onemoment_agent.replies import Context, Contexts, Outcome, Stamp

_DECIDE_AGAIN = "Nothing was written. Decide again from the fresh context; act only if that is still right."
_NEXT_STEP = {
    "changed": _DECIDE_AGAIN,
    "rule": "Nothing was written. The same call will be refused again.",
    "unavailable": "Nothing was written. The same call may work later.",
}


def context_view(context: Context | Contexts) -> dict[str, Any]:
    view = {"receipt": context.receipt} | _stamp_view(context.stamp)
    if isinstance(context, Context):
        return view | _read_view(context)
    return view | {"reads": [{"receipt": read.receipt} | _read_view(read) for read in context.reads]}


def outcome_view(outcome: Outcome, confirmed: bool | None = None) -> dict[str, Any]:
    """`confirmed` is the person's answer to the outcome's quote, if they were asked."""
    refusal = outcome.refusal and msgspec.to_builtins(outcome.refusal)
    view = {
        "outcome": outcome.outcome,
        "action": outcome.action,
        "repeated": outcome.repeated,
        "refusal": refusal and {name: value for name, value in refusal.items() if value},
        "effect": outcome.effect,
        "result": outcome.result,
        "next": _next_step(outcome, confirmed),
        "context": outcome.context and context_view(outcome.context),
    }
    return {name: value for name, value in view.items() if value}


def _next_step(outcome: Outcome, confirmed: bool | None) -> str | None:
    if outcome.outcome == "pending":
        return "The source has not answered yet. The same call again gives the outcome, and cannot act twice."
    if outcome.committed:
        return None
    if confirmed:
        return f"The user confirmed this effect. Call {outcome.action} with these parameters to commit it."
    if confirmed is False:
        return "The user declined this effect. Nothing was written."
    if outcome.quote:
        return "Nothing was written. Tell the user this effect. Only they can confirm it."
    if outcome.would_commit:
        return "This was a dry run: the action would have committed. Nothing was written."
    return _NEXT_STEP[outcome.refusal.kind] if outcome.refusal else None


def _stamp_view(stamp: Stamp) -> dict[str, Any]:
    behind = {index: state["behind"] for index, state in stamp.search.items() if state.get("behind")}
    view: dict[str, Any] = {"as_of": stamp.as_of.isoformat(), "age_ms": stamp.age_ms}
    return view | ({"rows_not_yet_searchable": behind} if behind else {})


def _read_view(read: Context) -> dict[str, Any]:
    truncated = {"truncated": read.truncated} if read.truncated else {}
    return {"context": read.name, "params": read.params} | truncated | {"sections": read.sections}
