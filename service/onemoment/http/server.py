"""Runs the app on a socket until it is told to stop."""

import asyncio
import contextlib
import gc
import math
import socket
from collections.abc import Iterator

import uvicorn
from fastapi import FastAPI

from onemoment.http.listener import BACKLOG
from onemoment.http.protocol import BoundedHeaders
from onemoment.http.settings import Settings

_KEEP_ALIVE_S = 75  # Longer than clients and load balancers keep theirs, so that they close first.


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The caller has more to stop after the server, so signals are its business.


async def serve_until(stop: asyncio.Event, app: FastAPI, listener: socket.socket, settings: Settings) -> None:
    """After `stop`, accept nothing new and give running requests `shutdown_timeout_ms` to finish."""
    config = uvicorn.Config(
        app,
        http=BoundedHeaders,
        ws="none",
        lifespan="on",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=math.ceil(settings.shutdown_timeout_ms / 1000),
    )
    server = _Server(config)
    stopping = asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    gc.freeze()  # What start-up loaded lives for good; a collection that walked it would stall requests.
    try:
        await server.serve([listener])
    finally:
        stopping.cancel()
