"""Bounds on what one caller can ask of a process."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from onemoment.errors import OnemomentError
from onemoment.http.call import Call
from onemoment.http.settings import Settings
from onemoment.schemas.requests import check_json_text, too_large

_AGENTS_MAX = 10_000


class RateLimit:
    """A token bucket for each agent, holding one second's worth."""

    def __init__(self, per_s: int) -> None:
        self._per_s = per_s
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, agent: str, now_s: float) -> None:
        if (bucket := self._buckets.get(agent)) is None:
            tokens = float(self._per_s)
            if len(self._buckets) >= _AGENTS_MAX:
                del self._buckets[next(iter(self._buckets))]
        else:
            tokens = min(self._per_s, bucket[0] + (now_s - bucket[1]) * self._per_s)
        if tokens < 1:
            raise OnemomentError(
                "rate_limited",
                f'"{agent}" has sent more than {self._per_s} requests a second.',
                "Nothing was done. Send it again after Retry-After.",
                status=429,
            )
        self._buckets[agent] = (tokens - 1, now_s)


def overloaded(requests_max: int) -> OnemomentError:
    return OnemomentError(
        "overloaded",
        f"This process is already handling {requests_max} requests.",
        "Nothing was done. Send it again after Retry-After.",
        status=503,
    )


async def read_body(call: Call, receive: Receive, settings: Settings) -> bytes:
    """The whole body, within the limits on size, time and nesting."""
    declared = call.headers.get(b"content-length", b"")
    if declared.isdigit() and int(declared) > settings.body_bytes_max:
        raise too_large(settings.body_bytes_max)
    chunks, size, more = [], 0, True
    try:
        async with asyncio.timeout(settings.body_timeout_ms / 1000):
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message.get("body", b""))
                if (size := size + len(chunks[-1])) > settings.body_bytes_max:
                    raise too_large(settings.body_bytes_max)
                more = message.get("more_body", False)
    except TimeoutError:
        raise OnemomentError(
            "body_timeout",
            f"The body did not arrive within {settings.body_timeout_ms} ms.",
            "Nothing was done. Send it again.",
            status=408,
        ) from None
    body = b"".join(chunks)
    check_json_text(body, settings.nesting_max)
    return body
