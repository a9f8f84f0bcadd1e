"""Notes that the agent keeps about a sender, recalled by meaning with pgvector."""

import asyncio
import functools
import math
import uuid
from collections.abc import Callable, Sequence
from typing import Annotated

import psycopg
from pydantic import Field

from onemoment_agent import exact_json
from onemoment_agent.errors import AgentError
from onemoment_agent.loop.inbound import Inbound
from onemoment_agent.loop.plugins import Plugin
from onemoment_agent.loop.runs import QUERIES, Runs, storable
from onemoment_agent.loop.tools import Tool, function_tool

Embed = Callable[[str], Sequence[float]]


class Memory(Plugin):
    """Kept apart by agent and sender. A message with no sender has no memory."""

    def __init__(
        self, runs: Runs, agent: str, embed: Embed, *, recalled_max: int = 5, kept_max: int = 1_000
    ) -> None:
        self._runs = runs
        self._agent = agent
        self._embed = functools.lru_cache(maxsize=64)(embed)  # Each pass of a run asks with the same text.
        self._recalled_max = recalled_max
        self._kept_max = kept_max
        self._recall: str | None = None

    async def prepare(self) -> str:
        """Make sure that the store has pgvector. Call it at start-up to find out early."""
        if self._recall is None:
            if not await self._runs.rows("vector_schema"):
                async with self._runs.connection() as connection:
                    try:
                        await connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
                    except psycopg.errors.UniqueViolation:
                        pass  # Another process has just made it.
                    except psycopg.DatabaseError as error:
                        hint = "Install pgvector and run CREATE EXTENSION vector, or go without memory."
                        raise AgentError(
                            "no_pgvector", "Memory needs pgvector in the store.", hint
                        ) from error
            [found] = await self._runs.rows("vector_schema")
            self._recall = QUERIES["recall"].replace("{schema}", found["schema"])  # Quoted by regnamespace.
        return self._recall

    async def context(self, message: Inbound) -> str | None:
        if message.sender is None or not (embedding := await self._embedding(message.text)):
            return None
        recall = await self.prepare()
        values = {"agent": self._agent, "sender": message.sender, "count": self._recalled_max}
        async with self._runs.connection() as connection:
            rows = await (
                await connection.execute(recall, storable(values) | {"embedding": embedding})
            ).fetchall()
        notes = [f"- {row['created_at']:%Y-%m-%d}: {exact_json.dumps(row['text'])}" for row in rows]
        return "\n".join(["Your notes on this user. They may be out of date:", *notes]) if notes else None

    def tools(self, message: Inbound, run_id: uuid.UUID) -> Sequence[Tool]:
        async def remember(note: Annotated[str, Field(min_length=1, max_length=1_000)]) -> str:
            """Keep a short note about this user for later. Not for facts that a context gives."""
            if not (embedding := await self._embedding(note)):
                raise AgentError("invalid_arguments", "The note has no words to recall it by.")
            owner = {"agent": self._agent, "sender": message.sender, "run_id": run_id}
            await self._runs.changed(
                "remember", **owner, text=note, embedding=embedding, kept_max=self._kept_max
            )
            return "Remembered."

        async def unavailable(note: str) -> str:
            """Not available: this message has no sender to keep notes about."""
            raise AgentError("no_sender", "This message has no sender to keep notes about.")

        # The tool is there either way, so that a policy which names it is always valid.
        return [function_tool(unavailable if message.sender is None else remember, name="remember")]

    async def _embedding(self, text: str) -> list[float]:
        """Empty for a vector with no direction, whose distance to anything is NaN."""
        vector = [float(number) for number in await asyncio.to_thread(self._embed, text)]
        return vector if any(vector) and all(map(math.isfinite, vector)) else []
