"""What a run reports as it goes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

EventType = Literal["started", "text", "model_failed", "tool_call", "tool_result", "waiting", "ended"]


@dataclass(frozen=True)
class Event:
    """After `model_failed`, drop the text of that pass: the next model starts it again."""

    type: EventType
    data: dict[str, Any]


OnEvent = Callable[[Event], None]
