"""Asks Kafka Connect for a connector's configuration."""

from typing import Any

import httpx2

from onemoment_cdc.errors import CaptureError

TIMEOUT_S = 10


def fetch_config(connector_url: str) -> dict[str, Any]:
    """`connector_url` is like http://connect:8083/connectors/bank, and may hold a user and password."""
    try:
        reply = httpx2.get(f"{connector_url.rstrip('/')}/config", timeout=TIMEOUT_S)
        if reply.is_success and isinstance(config := reply.json(), dict):
            return config
        cause = f"it answered {reply.status_code}"
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        cause = type(error).__name__
    raise CaptureError(
        "connector_unreachable",
        f"Kafka Connect did not give the connector's configuration ({cause}).",
        "Check that the connector exists and that its URL is like http://connect:8083/connectors/NAME.",
    )
