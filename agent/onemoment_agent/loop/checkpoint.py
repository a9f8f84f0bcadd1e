"""All that another process needs to go on with a run."""

import uuid
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_ai.messages import ModelResponse

from onemoment_agent.loop.budget import Budget, Spent
from onemoment_agent.loop.inbound import Inbound
from onemoment_agent.loop.policies import Policy


class Observation(BaseModel):
    """A context that the model was shown."""

    receipt: str
    reads: list[str]  # Each as its context's name and canonical parameters.
    as_of: datetime
    true_at: float  # `as_of` on this machine's clock, which may differ from the source's.


class Call(BaseModel):
    """A tool call, and how far it has got."""

    id: str
    tool: str
    arguments: str
    approval: uuid.UUID | None = None
    started: bool = False  # Saved before an own tool runs, so that a crash cannot make it run twice.
    outcome: str | None = None  # None until it has a result.
    text: str = ""
    observation: Observation | None = None


class Pass(BaseModel):
    """One model reply and what came of it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    reply: ModelResponse
    calls: list[Call]
    remark: str | None = None  # The loop's answer to a reply that called no tool and did not end the run.
    concluded: bool = False


class Checkpoint(BaseModel):
    message: Inbound
    instructions: str
    budget: Budget
    policies: dict[str, Policy]
    earlier: list[tuple[str, str]] = []  # The conversation's earlier tasks and answers.
    previous_message_at: datetime | None = None
    passes: list[Pass] = []
    spent: Spent = Spent()
    steps: int = 0
    refusals: int = 0
    repeats: dict[str, int] = {}
    reminded: bool = False
    served: dict[str, list[tuple[str, dict[str, Any]]]] = {}  # Receipt to its reads.
