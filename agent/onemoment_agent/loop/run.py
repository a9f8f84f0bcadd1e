"""One run while this process drives it: its checkpoint, its lease, its clock and its events."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from onemoment_agent.errors import AgentError
from onemoment_agent.loop.budget import Backstop
from onemoment_agent.loop.checkpoint import Checkpoint
from onemoment_agent.loop.events import Event, EventType, OnEvent
from onemoment_agent.loop.runs import QUERIES, Approval, Runs, as_jsonb, storable

LEASE_MS = 30_000

log = logging.getLogger(__name__)


class LeaseLost(AgentError):
    def __init__(self) -> None:
        super().__init__("run_taken", "Another process has taken over this run, or it was erased.")


@dataclass(frozen=True)
class Step:
    kind: str
    name: str
    outcome: str
    input: object = None
    output: object = None
    receipt: str | None = None
    action_id: str | None = None
    as_of: datetime | None = None
    tokens: int | None = None
    cost_usd: Decimal | None = None


@dataclass
class Run:
    id: uuid.UUID
    checkpoint: Checkpoint
    runs: Runs
    on_event: OnEvent | None
    lease: uuid.UUID = field(default_factory=uuid.uuid4)

    def __post_init__(self) -> None:
        self._clock_zero_s = time.monotonic() - self.checkpoint.spent.time_ms / 1000
        self._unsaved: list[dict[str, Any]] = []

    def emit(self, type: EventType, /, **data: Any) -> None:
        try:
            if self.on_event:
                self.on_event(Event(type, data))
        except Exception:  # A broken display must not stop a run between an action and its record.
            log.exception("The event handler failed; run %s goes on without it.", self.id)
            self.on_event = None

    def seconds_left(self) -> float:
        """Raises when none are."""
        left_s = self.checkpoint.budget.time_ms_max / 1000 - (time.monotonic() - self._clock_zero_s)
        if left_s <= 0:
            raise self._out_of_time()
        return left_s

    @contextlib.asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        """Cancels the block when the time budget runs out. Never put an action in it."""
        try:
            async with asyncio.timeout(self.seconds_left()) as deadline:
                yield
        except TimeoutError:
            if deadline.expired():
                raise self._out_of_time() from None
            raise

    def record(self, step: Step) -> None:
        """Stored by the next `save`, together with the checkpoint that reflects it."""
        self.checkpoint.steps += 1
        place = {"id": self.id, "number": self.checkpoint.steps, "pass": self.checkpoint.spent.passes}
        values = {"input": as_jsonb(step.input), "output": as_jsonb(step.output)}
        self._unsaved.append(storable(vars(step) | place | values))

    async def start(self, agent: str) -> None:
        message = self.checkpoint.message
        await self.runs.changed(
            "start",
            **self._held(),
            agent=agent,
            conversation=message.conversation,
            channel=message.channel,
            sender=message.sender,
            task=message.text,
            checkpoint=self._checkpoint_json(),
        )

    async def claim(self, updated_at: datetime) -> bool:
        return await self.runs.changed("claim", **self._held(), updated_at=updated_at)

    async def keep_lease(self) -> None:
        while True:
            await asyncio.sleep(LEASE_MS / 3000)
            with contextlib.suppress(AgentError):  # The next save reports an outage that lasts.
                await self.runs.changed("renew", **self._held())

    async def save(
        self,
        *,
        exit: str | None = None,
        answer: str | None = None,
        escalation: str | None = None,
        approval: Approval | None = None,
    ) -> None:
        """One transaction, durable on return. An `exit` ends the run and an `approval` parks it."""
        spent = self.checkpoint.spent
        spent.time_ms = int((time.monotonic() - self._clock_zero_s) * 1000)
        status = "ended" if exit else "waiting" if approval else "running"
        state = {"status": status, "exit": exit, "answer": answer, "checkpoint": self._checkpoint_json()}
        async with self.runs.connection() as connection, connection.transaction():
            saved = await connection.execute(QUERIES["save"], storable(self._held() | asdict(spent) | state))
            if not saved.rowcount:
                raise LeaseLost
            for step in self._unsaved:
                await connection.execute(QUERIES["step"], step)
            if escalation:
                values = {"id": self.id, "exit": exit, "reason": escalation}
                await connection.execute(QUERIES["escalate"], storable(values))
            if approval:
                values = {"arguments": as_jsonb(approval.arguments), "effect": as_jsonb(approval.effect)}
                await connection.execute(QUERIES["ask"], storable(vars(approval) | values))
        self._unsaved.clear()

    def _held(self) -> dict[str, Any]:
        return {"id": self.id, "lease": self.lease, "lease_ms": LEASE_MS}

    def _checkpoint_json(self) -> str | None:
        return as_jsonb(self.checkpoint.model_dump(mode="json"))

    def _out_of_time(self) -> Backstop:
        return Backstop("time_spent", f"The run used its {self.checkpoint.budget.time_ms_max} ms.")
