"""Runs a project: capture, the core and its background work."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from onemoment.core import Core
from onemoment.core.pulse import beat_forever
from onemoment.errors import OnemomentError
from onemoment.limits import Limits
from onemoment.ops import bulk
from onemoment.ops.analysts import end_blocking_analysts_forever
from onemoment.ops.retention import Retention, prune_forever
from onemoment.ops.watching import sample_lag_forever
from onemoment.project.model import Project
from onemoment.runtime.setup import set_up
from onemoment.runtime.sources import spec_of
from onemoment.search.worker import embed_forever
from onemoment.store.pools import Store
from onemoment_cdc import Barriers, Capture

log = logging.getLogger(__name__)

Job = Callable[[], Awaitable[None]]


@contextlib.asynccontextmanager
async def running(project: Project, store_url: str, limits: Limits | None = None) -> AsyncIterator[Core]:
    """Yields once the project is installed. First copies may still be running: see Core.not_ready."""
    limits = limits or Limits.from_environment()
    retention = Retention.from_environment()
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(Store(store_url, limits))
        watch = asyncio.create_task(_keep_running(partial(end_blocking_analysts_forever, store)))
        stack.push_async_callback(_cancel, [watch])
        installed = await asyncio.to_thread(set_up, project, store_url, limits)
        for warning in installed.warnings:
            log.warning("%s", warning)
        barriers = {}
        for name in installed.captured:
            spec = spec_of(project.sources[name])
            capture = Capture(spec, store_url)
            await asyncio.to_thread(capture.start)
            stack.push_async_callback(asyncio.to_thread, capture.stop)
            barriers[name] = Barriers(spec, store_url, capture)
            stack.push_async_callback(barriers[name].close)
        core = Core(installed, store, barriers, limits)
        stack.push_async_callback(core.close)

        jobs: list[Job] = [partial(core.catch_up.serve_tickets, store, name) for name in barriers]
        jobs += [partial(core.source_writer.recover, name) for name in barriers]
        jobs += [partial(bulk.work_forever, core), partial(prune_forever, store, project, retention)]
        jobs += [partial(sample_lag_forever, store)] if barriers else []
        jobs.append(partial(beat_forever, store))
        if project.views:
            from onemoment.views.refresh import refresh_forever

            jobs.append(partial(refresh_forever, store_url, project))
        jobs += [partial(embed_forever, store_url, project)] if project.search else []
        stack.push_async_callback(_cancel, [asyncio.create_task(_keep_running(job)) for job in jobs])
        yield core


async def _keep_running(job: Job) -> None:
    while True:
        try:
            return await job()
        except OnemomentError as error:
            log.warning("Background work paused: %s", error.message)
        except Exception:
            log.exception("Background work failed and will start again.")
        await asyncio.sleep(1)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        await asyncio.wait(pending, timeout=1)  # A driver can swallow a cancellation mid-query.
