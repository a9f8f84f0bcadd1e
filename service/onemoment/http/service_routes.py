"""Routes about the service itself: health, readiness, metrics and its description."""

import asyncio

from fastapi import APIRouter, Request, Response

from onemoment import exact_json
from onemoment.errors import OnemomentError
from onemoment.http.decision_routes import json_response
from onemoment.http.roles import Analyst, Anyone, Reader, TheCore
from onemoment.telemetry.metrics import exposition
from onemoment.telemetry.store_metrics import store_metrics

_READY_TIMEOUT_MS = 5_000

router = APIRouter(tags=["service"])


class _Prometheus(Response):
    media_type = "text/plain; version=0.0.4; charset=utf-8"


@router.get("/healthz")
async def health(_: Anyone) -> dict[str, str]:
    """200 while the process runs, whatever the state of its databases."""
    return {"status": "alive"}


@router.get("/readyz")
async def readiness(who: Anyone, core: TheCore) -> dict[str, str]:
    """200 once contexts can be served; otherwise 503, with the reasons for a caller that we know."""
    try:
        async with asyncio.timeout(_READY_TIMEOUT_MS / 1000):
            reasons = await core.not_ready()
    except OnemomentError as error:
        reasons = [error.message]
    except TimeoutError:
        reasons = [f"The store did not answer within {_READY_TIMEOUT_MS} ms."]
    if reasons:
        detail = " ".join(reasons) if who else "Contexts cannot be served. Send a key to see why."
        raise OnemomentError("not_ready", detail, "Ask again after Retry-After.", status=503)
    return {"status": "ready"}


@router.get("/metrics", response_class=_Prometheus)
async def metrics(_: Analyst, core: TheCore) -> Response:
    """Prometheus metrics."""
    return _Prometheus(exposition(await store_metrics(core)))


@router.get("/openapi.json", include_in_schema=False)
async def openapi(_: Reader, request: Request) -> Response:
    return json_response(exact_json.dumps(request.app.openapi()))
