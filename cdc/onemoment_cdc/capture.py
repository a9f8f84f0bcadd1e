"""Runs one source's capture in a child process, where decoding cannot hold up its parent's event loop."""

import contextlib
import dataclasses
import json
import logging
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterable
from typing import Self

import msgspec

from onemoment_cdc import crash_points
from onemoment_cdc.progress import copy_progress
from onemoment_cdc.specs import Orders, SourceSpec

RESTART_DELAY_S = 0.2
STOP_TIMEOUT_S = 2.0

log = logging.getLogger("onemoment_cdc")


class Capture:
    """Captures the mirrors that `create_mirror_tables` declared, whenever no other process does.

    The child is started again if it dies, and exits when this process does, even by kill -9. Faults are
    logged, recorded in the store and retried; none is raised here.
    """

    def __init__(self, spec: SourceSpec, store_url: str) -> None:
        self.spec = spec
        self.leading = False
        self._store_url = store_url
        self._holder = str(uuid.uuid4())  # Kept for the next child, which then need not wait for the lease.
        self._child: subprocess.Popen[bytes] | None = None
        self._supervisor: threading.Thread | None = None
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        read_fd, write_fd = os.pipe()
        os.set_blocking(read_fd, False)
        self.positions = os.fdopen(read_fd, "rb", buffering=0)  # Each watermark, for one Barriers to read.
        self._positions_out = os.fdopen(write_fd, "wb", buffering=0)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __del__(self) -> None:
        self.positions.close()
        self._positions_out.close()

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def start(self) -> None:
        """Return at once. A mirror is ready when its row in onemoment.mirrors says so."""
        if self._supervisor is None:
            self._stopping.clear()
            self._supervisor = threading.Thread(
                target=self._supervise, args=[dict(os.environ)], name=f"capture {self.spec.name}", daemon=True
            )
            self._supervisor.start()

    def stop(self) -> None:
        """Give up the lease and end the child. What it had not committed is read again by the next leader."""
        with self._lock:
            self._stopping.set()
            child = self._child
            if child is not None and child.stdin is not None:
                with contextlib.suppress(BrokenPipeError):
                    child.stdin.close()
        if child is not None:
            try:
                child.wait(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                child.kill()
        if self._supervisor is not None:
            self._supervisor.join()
            self._supervisor = None

    def _supervise(self, environment: dict[str, str]) -> None:
        while True:
            read_fd, write_fd = os.pipe()
            with os.fdopen(read_fd, "rb") as events:
                with self._lock, os.fdopen(write_fd, "wb"):
                    if self._stopping.is_set():
                        return
                    child = self._child = self._spawn(environment, write_fd)
                with child:
                    self._relay(events)
            if self._stopping.is_set():
                return
            log.warning(
                'Capture of "%s" exited with %s and is starting again.', self.spec.name, child.returncode
            )
            environment.pop(crash_points.VARIABLE, None)
            self._stopping.wait(RESTART_DELAY_S)

    def _spawn(self, environment: dict[str, str], events_fd: int) -> subprocess.Popen[bytes]:
        spec = dataclasses.replace(self.spec, options=dict(self.spec.options))
        orders = Orders(spec, self._store_url, self._holder, events_fd, self._positions_out.fileno())
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "onemoment_cdc.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=(orders.events_fd, orders.positions_fd),
            env=environment,
            bufsize=0,
        )
        assert child.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(msgspec.json.encode(orders) + b"\n")
        return child

    def _relay(self, events: Iterable[bytes]) -> None:
        copying = ""
        for line in events:
            if not line.endswith(b"\n"):  # The child died while writing it.
                break
            event = json.loads(line)
            if event["event"] == "copying":
                copying = f"{self.spec.name}.{event['table']}"
                copy_progress.update(copying, event["rows"], event["estimate"])
                continue
            copy_progress.end(copying)
            if event["event"] == "copied":
                log.info("Copied %s.%s: %d rows.", self.spec.name, event["table"], event["rows"])
            elif event["event"] == "leading":
                self.leading = event["leading"]
            else:
                log.log(event["level"], "%s", event["text"])
        copy_progress.end(copying)
        self.leading = False
