"""A goal is a check against the store. It outranks the model's own opinion that it is done."""

from collections.abc import Awaitable, Callable

import psycopg

from onemoment_agent.client import AsyncClient
from onemoment_agent.errors import AgentError
from onemoment_agent.loop.runs import Runs

Goal = Callable[[AsyncClient], Awaitable[bool]]


def sql_goal(runs: Runs, query: str, *, timeout_ms: int = 5_000) -> Goal:
    """Met when `query`, run read-only in the store, gives true. No row or NULL is "not yet"."""

    async def met(_: AsyncClient) -> bool:
        async with runs.connection() as connection, connection.transaction(force_rollback=True):
            await connection.execute("SET TRANSACTION READ ONLY")
            await connection.execute("SELECT set_config('statement_timeout', %s, true)", [str(timeout_ms)])
            try:
                # Binary results need the extended protocol, which allows only one statement.
                row = await (await connection.execute(query, binary=True)).fetchone()
            except psycopg.DatabaseError as error:
                raise AgentError(
                    "invalid_goal", f"The goal's query failed: {error}".partition("\n")[0]
                ) from error
        values = list(row.values()) if row else [None]
        if len(values) != 1 or not isinstance(values[0], bool | None):
            raise AgentError(
                "invalid_goal", "The goal's query must give one boolean.", "Try SELECT EXISTS (...)."
            )
        return values[0] is True

    return met
