"""MCP over this process's stdin and stdout."""

import asyncio
import os
from typing import Any, TextIO

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server


class _Lines(anyio.AsyncFile[str]):
    """A wait for the next line that can be cancelled, so that a signal need not wait for the client."""

    async def readline(self) -> str:
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


def claim_stdio() -> tuple[TextIO, TextIO]:
    """Take stdin and stdout for the protocol. What we, a library or a child prints goes to stderr."""
    incoming = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return incoming, outgoing


async def serve_stdio(stop: asyncio.Event, server: Server[Any], incoming: TextIO, outgoing: TextIO) -> None:
    """Serve until the client closes stdin, or `stop` is set."""
    async with anyio.create_task_group() as group:

        async def serve() -> None:
            async with stdio_server(_Lines(incoming), anyio.wrap_file(outgoing)) as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())
            stop.set()

        group.start_soon(serve)
        await stop.wait()
        group.cancel_scope.cancel()
