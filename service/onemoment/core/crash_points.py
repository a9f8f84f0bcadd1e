"""Named places where a test can have this process die, as if by kill -9."""

import os
import signal

_CHOSEN = os.environ.get("ONEMOMENT_CRASH_AT")


def crash_point(name: str) -> None:
    if name == _CHOSEN:
        os.kill(os.getpid(), signal.SIGKILL)
