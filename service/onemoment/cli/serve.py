"""`onemoment serve`"""

import asyncio
import contextlib
import functools
import logging
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onemoment.errors import OnemomentError

if TYPE_CHECKING:
    from fastapi import FastAPI

    from onemoment.core import Core
    from onemoment.http.settings import Settings
    from onemoment.project.model import Project

log = logging.getLogger("onemoment.serve")

_CLEAN_UP_TIMEOUT_MS = 15_000  # What a worker gets, after its last request, to stop capture.


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    folder: Annotated[Path, typer.Argument(help="The project's folder.")] = Path("."),
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, every request needs a key.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, max=64, help="Processes that share the port.")] = 1,
) -> None:
    """Serve a project over HTTP and MCP, and capture its sources."""
    from onemoment.http.listener import answering_not_ready, listen, url_of

    with listen(host, port) as listener, answering_not_ready(listener) as stop_answering:
        from onemoment.http.settings import Settings
        from onemoment.http.workers import supervise
        from onemoment.project.load import load_project
        from onemoment.runtime.store_location import store_url_for
        from onemoment.telemetry.logs import configure_logs
        from onemoment.telemetry.process import stopping_on_signals

        configure_logs()
        settings = Settings.from_environment(host)
        project = load_project(folder)
        facts = {"url": url_of(listener), "needs_key": settings.require_key}
        log.info("starting", extra=facts)

        def started() -> None:
            stop_answering()
            log.info("serving", extra=facts)

        with stopping_on_signals(), store_url_for(folder) as store_url:
            if workers == 1:
                _serve_here(project, store_url, listener, settings, lambda _: started())
            else:
                work = functools.partial(_work, project, store_url, listener, settings)
                supervise(work, workers, started, settings.shutdown_timeout_ms + _CLEAN_UP_TIMEOUT_MS)
        log.info("stopped")


def build_app(core: "Core", settings: "Settings") -> "FastAPI":
    """Every route that the service answers."""
    from onemoment.console import routes as console
    from onemoment.http.app import create_app

    return create_app(core, settings, [console.router])


def _serve_here(
    project: "Project",
    store_url: str,
    listener: socket.socket,
    settings: "Settings",
    before_serving: Callable[[asyncio.Event], None],
) -> None:
    from onemoment.http.server import serve_until
    from onemoment.runtime.service import running
    from onemoment.telemetry.process import run_until_stopped
    from onemoment.telemetry.redaction import keep_secret

    keep_secret(settings.environment_keys.values())

    async def serve_core(core: "Core", stop: asyncio.Event) -> None:
        app = build_app(core, settings)
        before_serving(stop)
        await serve_until(stop, app, listener, settings)

    run_until_stopped(project, running(project, store_url), serve_core)


def _work(
    project: "Project", store_url: str, listener: socket.socket, settings: "Settings", pipe: Connection
) -> None:
    """One of several workers. `supervise` describes what goes through the pipe."""
    from onemoment.telemetry.logs import configure_logs
    from onemoment.telemetry.process import stopping_on_signals

    def wait_for_the_others(stop: asyncio.Event) -> None:
        pipe.send(None)
        pipe.recv()
        loop = asyncio.get_running_loop()

        def orphaned() -> None:
            loop.remove_reader(pipe.fileno())
            stop.set()

        loop.add_reader(pipe.fileno(), orphaned)

    configure_logs()
    with stopping_on_signals(), contextlib.suppress(EOFError, BrokenPipeError):
        try:
            _serve_here(project, store_url, listener, settings, wait_for_the_others)
        except OnemomentError as error:
            pipe.send((error.code, error.message, error.hint))
