"""Shows how far each copy has come: a bar on a terminal, and a line in the log otherwise."""

import logging
import sys
import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

LOG_INTERVAL_S = 10

log = logging.getLogger("onemoment_cdc")


class CopyProgress:
    """One for all sources, since a terminal holds one live display."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._log_at: dict[str, float] = {}

    def update(self, mirror: str, rows: int, estimate: int | None) -> None:
        with self._lock:
            if sys.stderr.isatty():
                self._bars = self._bars or _start_bars()
                if mirror not in self._tasks:
                    self._tasks[mirror] = self._bars.add_task(mirror, total=None)
                self._bars.update(self._tasks[mirror], completed=rows, total=estimate and max(estimate, rows))
            elif time.monotonic() > self._log_at.setdefault(mirror, time.monotonic() + LOG_INTERVAL_S):
                self._log_at[mirror] += LOG_INTERVAL_S
                log.info("Copying %s: %d rows of about %s.", mirror, rows, estimate or "an unknown number")

    def end(self, mirror: str) -> None:
        with self._lock:
            self._log_at.pop(mirror, None)
            if self._bars is not None and mirror in self._tasks:
                self._bars.remove_task(self._tasks.pop(mirror))
                if not self._tasks:
                    self._bars.stop()
                    self._bars = None


def _start_bars() -> "Progress":
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("Copying {task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} rows"),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars


copy_progress = CopyProgress()
