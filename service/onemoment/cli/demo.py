"""`onemoment demo`"""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from onemoment.core import Core

_HOST = "127.0.0.1"


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Then stay up, with the console, live traffic and agents.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve. 0 picks a free port.")] = 8000,
) -> None:
    """Watch a decision go stale, with and without onemoment. Needs no set-up and keeps no data."""
    from onemoment.demo.run import Door, run_demo

    if not serve:
        return run_demo(None)

    from onemoment.cli.serve import build_app
    from onemoment.http.listener import listen, url_of
    from onemoment.http.server import serve_until
    from onemoment.http.settings import Settings

    settings = Settings()  # Not the environment's: no key exists in a store made a moment ago.
    with listen(_HOST, port) as listener:

        async def serve_core(core: "Core", stop: asyncio.Event) -> None:
            await serve_until(stop, build_app(core, settings), listener, settings)

        return run_demo(Door(url_of(listener), serve_core))
