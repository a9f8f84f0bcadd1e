"""`onemoment mcp`"""

import asyncio
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from onemoment.core import Core

_FIRST_COPY_WAIT_MS = 15_000  # Less than clients give a server to start.


def register(app: typer.Typer) -> None:
    app.command()(mcp)


def mcp(
    folder: Annotated[Path, typer.Argument(help="The project's folder.")] = Path("."),
    agent: Annotated[str, typer.Option(help="The name in receipts and the ledger.")] = "local",
    conversation: Annotated[str | None, typer.Option(help="The conversation of every call.")] = None,
    bind: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Fix a parameter and hide it from the model."),
    ] = None,
) -> None:
    """Serve a project's tools to one MCP client over stdio. It needs no running service."""
    from onemoment.mcp.stdio import claim_stdio, serve_stdio

    incoming, outgoing = claim_stdio()

    from onemoment.access.guarded_core import GuardedCore
    from onemoment.access.keys import check_bound, parse_bound
    from onemoment.access.principal import Principal, agreed_id, checked_id
    from onemoment.mcp.server import mcp_server
    from onemoment.project.load import load_project
    from onemoment.runtime.service import running
    from onemoment.runtime.store_location import store_url_for
    from onemoment.telemetry.logs import configure_logs
    from onemoment.telemetry.process import run_until_stopped, stopping_on_signals

    configure_logs()
    project = load_project(folder)
    who = Principal(checked_id("agent", agent), "agent", bound=parse_bound(bind or []))
    check_bound(project, who.bound)
    identity = (who, agreed_id("conversation", conversation, None))

    async def serve_core(core: "Core", stop: asyncio.Event) -> None:
        # A small project is ready in a moment. A large one answers "not ready" until it is.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_COPY_WAIT_MS / 1000):
                while not stop.is_set() and await core.not_ready():
                    await asyncio.sleep(0.05)
        await serve_stdio(stop, mcp_server(GuardedCore(core), lambda _: identity), incoming, outgoing)

    with stopping_on_signals(), store_url_for(folder) as store_url:
        run_until_stopped(project, running(project, store_url), serve_core)
