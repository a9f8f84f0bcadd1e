"""Several processes that serve one socket."""

import contextlib
import logging
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from onemoment.errors import OnemomentError

log = logging.getLogger("onemoment.http")

Work = Callable[[Connection], None]  # Runs in a new process, so it must pickle.


def supervise(work: Work, count: int, all_started: Callable[[], None], stop_timeout_ms: int) -> None:
    """Keep `count` workers running until KeyboardInterrupt. One that is killed is replaced.

    A worker sends None when it could serve, or an error's (code, message, hint), and starts to
    serve when it gets an answer. It stops when its pipe closes, so none outlives this process.
    """
    workers: dict[Connection, BaseProcess] = {}

    def start() -> Connection:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=work, args=(theirs,))
        process.start()
        theirs.close()
        workers[ours] = process
        return ours

    with _shared_metrics():
        try:
            for pipe in [start() for _ in range(count)]:
                _await_start(pipe)
            all_started()
            for pipe in workers:
                pipe.send(None)
            while True:
                closed = wait(list(workers))
                for pipe in [pipe for pipe in workers if pipe in closed]:
                    ended = workers.pop(pipe)
                    pipe.close()
                    _reap(ended, stop_timeout_ms)
                    log.warning("worker ended; starting another", extra={"exit_code": ended.exitcode})
                    _await_start(replacement := start())
                    replacement.send(None)
        finally:
            for pipe, process in workers.items():
                process.terminate()
                pipe.close()
            for process in workers.values():
                _reap(process, stop_timeout_ms)


def _await_start(pipe: Connection) -> None:
    try:
        failure = pipe.recv()
    except EOFError:
        failure = ("worker_failed", "A worker ended while it was starting.", "Its log has the cause.")
    if failure is not None:
        raise OnemomentError(*failure)


def _reap(process: BaseProcess, timeout_ms: int) -> None:
    process.join(timeout_ms / 1000)
    process.kill()
    process.join()


@contextlib.contextmanager
def _shared_metrics() -> Iterator[None]:
    """Workers count into files here, so that any one of them can report for all."""
    with tempfile.TemporaryDirectory(prefix="onemoment-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        try:
            yield
        finally:
            del os.environ["PROMETHEUS_MULTIPROC_DIR"]
