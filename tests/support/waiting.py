"""Waits for a condition that another process brings about."""

import asyncio
import inspect
import time


def until(condition, what="the condition", timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(0.01)
    return value


async def eventually(condition, what="the condition", timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        await asyncio.sleep(0.01)
