"""Runs, their steps and their approvals, in the store."""

import contextlib
import re
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal, Self

import psycopg
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool

from onemoment_agent import exact_json
from onemoment_agent.errors import AgentError
from onemoment_agent.loop.budget import Spent

_named = re.split(r"^-- name: (\w+)$", (resources.files(__package__) / "queries.sql").read_text(), flags=re.M)
QUERIES: dict[str, str] = dict(zip(_named[1::2], _named[2::2], strict=True))

Connection = psycopg.AsyncConnection[DictRow]


@dataclass(frozen=True)
class Approval:
    id: uuid.UUID
    run_id: uuid.UUID
    tool: str
    arguments: dict[str, Any] | None
    receipt: str | None = None
    quote: str | None = None
    effect: dict[str, Any] | None = None
    decision: Literal["approved", "denied"] | None = None
    decided_by: str | None = None
    note: str | None = None
    reads: list[Any] | None = None  # Each context and its parameters: which account the action is about.


@dataclass(frozen=True)
class RunResult:
    id: uuid.UUID
    status: Literal["running", "waiting", "ended"]
    exit: str | None  # Set once it has ended.
    answer: str | None
    spent: Spent
    escalation: str | None = None  # Why it went to ops, if it did.
    approval: Approval | None = None  # What it is waiting for.

    def as_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = exact_json.loads(exact_json.dumps(self))
        return plain


class Runs:
    """Open with `async with`. Keeps no session state, so it works through a transaction pooler."""

    def __init__(self, store_url: str, *, connections_max: int = 8, timeout_ms: int = 10_000) -> None:
        self._url = store_url
        self._timeout_s = timeout_ms / 1000
        self._pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            store_url,
            min_size=1,
            max_size=connections_max,
            timeout=self._timeout_s,
            open=False,
            check=AsyncConnectionPool.check_connection,
            kwargs={"autocommit": True, "prepare_threshold": None, "row_factory": dict_row},
        )

    async def __aenter__(self) -> Self:
        with _store_errors():  # Connect once by hand: the pool would hide the cause behind a timeout.
            timeout_s = max(2, int(self._timeout_s))
            async with await psycopg.AsyncConnection.connect(self._url, connect_timeout=timeout_s) as first:
                found = await (await first.execute("SELECT to_regclass('onemoment.agent_runs')")).fetchone()
        if found == (None,):
            hint = "Point at the store of a service that has started at least once."
            raise AgentError("not_a_store", "This database has no tables for runs.", hint)
        await self._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        with _store_errors():
            async with self._pool.connection() as connection:
                yield connection

    async def rows(self, query: str, /, **values: Any) -> list[DictRow]:
        async with self.connection() as connection:
            return await (await connection.execute(QUERIES[query], storable(values))).fetchall()

    async def changed(self, query: str, /, **values: Any) -> bool:
        async with self.connection() as connection:
            return (await connection.execute(QUERIES[query], storable(values))).rowcount > 0

    async def row_of(self, run_id: uuid.UUID, *, whole: bool = False) -> DictRow:
        if not (rows := await self.rows("run", id=run_id, whole=whole)):
            raise AgentError("unknown_run", f"There is no run {run_id}.", "See onemoment.agent_runs.")
        return rows[0]

    async def result(self, run_id: uuid.UUID) -> RunResult:
        """Where a run stands now."""
        row = await self.row_of(run_id)
        spent = Spent(row["passes"], row["tokens"], row["elapsed_ms"], row["cost_usd"])
        approval = await self.approval(row["approval"]) if row["approval"] else None
        return RunResult(run_id, row["status"], row["exit"], row["answer"], spent, row["reason"], approval)

    async def open_approvals(self, count_max: int = 100) -> list[Approval]:
        """Oldest first."""
        return [_approval(row) for row in await self.rows("approvals", id=None, count=count_max)]

    async def approval(self, approval_id: uuid.UUID) -> Approval:
        if not (rows := await self.rows("approvals", id=approval_id, count=1)):
            hint = "List the open ones with `onemoment agent --waiting`."
            raise AgentError("unknown_approval", f"There is no approval {approval_id}.", hint)
        return _approval(rows[0])

    async def decide(
        self, approval_id: uuid.UUID, approved: bool, by: str, note: str | None = None
    ) -> Approval:
        """The first decision stands. Making it again is harmless; making the other is an error."""
        decision = "approved" if approved else "denied"
        await self.changed("decide", id=approval_id, decision=decision, by=by, note=note)
        approval = await self.approval(approval_id)
        if approval.decision != decision:
            raise AgentError("already_decided", f"{approval.decided_by} has already {approval.decision} it.")
        return approval


def storable(value: Any) -> Any:
    """PostgreSQL holds neither NUL nor half a surrogate pair, and models and tools produce both."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode().replace("\0", "\ufffd")
    if isinstance(value, dict):
        return {storable(name): storable(each) for name, each in value.items()}
    return [storable(each) for each in value] if isinstance(value, list | tuple) else value


def as_jsonb(value: object) -> str | None:
    return None if value is None else exact_json.dumps(storable(value))


def _approval(row: DictRow) -> Approval:
    parsed = {name: row[name] and exact_json.loads(row[name]) for name in ("arguments", "effect", "reads")}
    return Approval(**(row | parsed))


@contextlib.contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.OperationalError as error:
        cause = str(error).partition("\n")[0]
        raise AgentError("store_unreachable", f"The store did not answer: {cause}") from error
