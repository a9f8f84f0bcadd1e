"""Shows a run in a terminal: the model's words on stdout, everything else on stderr."""

import re
import sys

from onemoment_agent import exact_json
from onemoment_agent.loop.events import Event
from onemoment_agent.loop.runs import Approval

# Escape codes and direction overrides would let a model, or a row it read, redraw an approval prompt.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_CHARS_MAX = 300


class Terminal:
    """An event handler."""

    def __init__(self) -> None:
        self._mid_line = False

    def __call__(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "text":
                print(printable(data["text"]), end="", flush=True)
                self._mid_line = True
            case "tool_call":
                self._say(f"-> {data['tool']} {data['arguments']}")
            case "tool_result":
                self._say(f"<- {data['tool']}: {data['outcome']}{_detail(data)}")
            case "model_failed":
                self._say(f"!! {data['model']} failed: {data['error']}")
            case "waiting":
                self._say(f"Run {data['id']} is waiting for an approval.")
            case "ended":
                spent = data["spent"]
                cost = f", {spent['cost_usd']:.4f} USD" if spent["cost_usd"] else ""
                used = f"{spent['passes']} passes, {spent['tokens']} tokens{cost}"
                self._say(f"Run {data['id']} ended: {data['exit']} ({used}).")
                if data["escalation"]:
                    self._say(f"Escalated to ops: {data['escalation']}")

    def _say(self, line: str) -> None:
        if self._mid_line:
            print(flush=True)
            self._mid_line = False
        line = printable(" ".join(line.split()))
        print(line if len(line) <= _LINE_CHARS_MAX else line[:_LINE_CHARS_MAX] + "...", file=sys.stderr)


def describe(approval: Approval) -> str:
    """In full: whoever approves must see all that they approve."""
    effect = f" with effect {exact_json.dumps(approval.effect)}" if approval.effect else ""
    about = "".join(f" on {context} {exact_json.dumps(params)}" for context, params in approval.reads or [])
    return printable(f"{approval.id}  {approval.tool} {exact_json.dumps(approval.arguments)}{about}{effect}")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def _detail(data: dict[str, str]) -> str:
    if data["outcome"] == "refused":
        return f": {exact_json.loads(data['text'])['refusal']['message']}"
    if data["outcome"] in ("error", "denied"):
        return f": {exact_json.loads(data['text'])['message']}"
    return f" as of {data['as_of']}" if data["as_of"] else ""
