"""Replies cut down for a model: what it needs first comes first, and nothing empty is sent."""

from collections.abc import Iterable
from typing import Any

from onemoment.project.model import Action
from onemoment.schemas.replies import SEARCH, TRUNCATED, Replies
from onemoment.schemas.shapes import OBJECT, TEXT, WHOLE, Schema, any_of, choice, list_of, record

_HEAD = {"receipt": TEXT, "as_of": TEXT, "age_ms": WHOLE, "search": SEARCH}
_ACTION_FIELDS = ("outcome", "refusal", "repeated", "quote", "effect", "result", "action_id", "context")


def compact_context(reply: dict[str, Any]) -> dict[str, Any]:
    """One context, or several."""
    stamp = reply["stamp"]
    head = {"receipt": reply["receipt"], "as_of": stamp["as_of"], "age_ms": stamp["age_ms"]}
    if behind := {index: state for index, state in stamp.get("search", {}).items() if state["behind"]}:
        head["search"] = behind
    if "reads" not in reply:
        return head | _content(reply)
    reads = [
        {k: read[k] for k in ("receipt", "context", "params")} | _content(read) for read in reply["reads"]
    ]
    return head | {"reads": reads}


def compact_action(reply: dict[str, Any]) -> dict[str, Any]:
    """The refusal is kept whole."""
    kept = {name: reply[name] for name in _ACTION_FIELDS if reply.get(name)}
    if "context" in kept:
        kept["context"] = compact_context(kept["context"])
    return kept


def _content(read: dict[str, Any]) -> dict[str, Any]:
    cut = {"truncated": read["truncated"]} if read["truncated"] else {}
    return cut | {"sections": read["sections"]}


class CompactReplies(Replies):
    """The schemas of those replies."""

    def context(self, name: str) -> Schema:
        return record(_HEAD | self._content(name), optional=("search", "truncated"))

    def several(self, contexts: Iterable[str]) -> Schema:
        reads = [
            record(
                {"receipt": TEXT, "context": choice(name), "params": OBJECT} | self._content(name),
                optional=["truncated"],
            )
            for name in contexts
        ]
        return record(_HEAD | {"reads": list_of(any_of(reads))}, optional=["search"])

    def action(self, action: Action, *, quote: bool = False) -> Schema:
        fields = self.action_fields(action, quote=quote)
        return record({name: fields[name] for name in _ACTION_FIELDS}, optional=_ACTION_FIELDS[1:])

    def _content(self, name: str) -> dict[str, Schema]:
        return {"truncated": TRUNCATED, "sections": self.sections(name)}
