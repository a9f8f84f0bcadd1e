"""Picks the models for a message."""

import re
from collections.abc import Callable, Sequence

from onemoment_agent.loop.inbound import Inbound
from onemoment_agent.loop.providers import Provider

Router = Callable[[Inbound], Sequence[Provider]]

_REASONING = re.compile(
    r"\b(why|compare|explain|investigate|reconcile|analy[sz]e|dispute|plan|unless)\b", re.I
)
_FURTHER_STEP = re.compile(
    r"\b(then|after|also|each|every|if|otherwise)\b|^\s*(?:\d+[.)]|[-*])\s", re.I | re.M
)


def complexity(message: Inbound) -> float:
    """A rule of thumb over length, steps, attachments and English words that ask for reasons. 1 is hard."""
    return (
        len(message.text.split()) / 120
        + 0.5 * len(_REASONING.findall(message.text))
        + 0.25 * len(_FURTHER_STEP.findall(message.text))
        + len(message.attachments)
    )


def by_complexity(
    simple: Sequence[Provider], hard: Sequence[Provider], score: Callable[[Inbound], float] = complexity
) -> Router:
    """A message that scores under 1 goes to `simple`, and fails over to `hard`. Never the other way."""
    return lambda message: [*simple, *hard] if score(message) < 1 else hard
