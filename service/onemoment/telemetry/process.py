"""What a long-running command sets up around its work: quiet secrets, spans, and a clean stop."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, TypeVar

import uvloop

from onemoment.project.model import Project
from onemoment.telemetry.redaction import keep_secret
from onemoment.telemetry.spans import exporting_spans

T = TypeVar("T")


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Outside an event loop, SIGTERM and Ctrl-C unwind the stack and end the block without an error."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        yield


def run_until_stopped(
    project: Project,
    starting: contextlib.AbstractAsyncContextManager[T],
    serve: Callable[[T, asyncio.Event], Coroutine[Any, Any, None]],
) -> None:
    """Enter `starting`, then serve. A signal cancels the start, or sets the event given to `serve`."""
    keep_secret([project.embeddings.api_key])

    async def main() -> None:
        async with _signalled() as (stop, started), starting as running:
            started.set()
            await serve(running, stop)

    with exporting_spans(), contextlib.suppress(asyncio.CancelledError):
        uvloop.run(main())


@contextlib.asynccontextmanager
async def _signalled() -> AsyncIterator[tuple[asyncio.Event, asyncio.Event]]:
    stop, started, task = asyncio.Event(), asyncio.Event(), asyncio.current_task()

    def on_signal() -> None:
        if task and not started.is_set() and not stop.is_set():
            task.cancel()
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    yield stop, started
