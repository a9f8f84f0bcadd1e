"""What can be checked of docker-compose.yml without a Docker engine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from onemoment.embedded.binaries import conda_prefix
from onemoment.embedded.server import free_port
from tests.support.kafka import stopped_with_us
from tests.support.postgres import run
from tests.support.waiting import until

pytestmark = [pytest.mark.jvm, pytest.mark.slow]

ROOT = Path(__file__).parents[2]
KEY = "a-key-that-is-only-for-this-test"


def compose(*arguments, key=KEY):
    program = next(conda_prefix("compose", ["docker-compose"]).rglob("docker-compose"))
    environment = {"ONEMOMENT_OPERATOR_KEY": key}
    return subprocess.run([program, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_file_is_valid_and_demands_a_key():
    assert sorted(compose("config", "--services").stdout.split()) == ["service", "source", "store"]
    assert "24 or more" in compose("config", key="").stderr


def test_the_kafka_profiles_command_serves_the_cards_example(databases, connect, tmp_path):
    services = json.loads(compose("--profile", "kafka", "config", "--format", "json").stdout)["services"]
    command = [word.replace("$$", "$") for word in services["kafka-service"]["command"]]
    bank, port, cards = databases.empty(), free_port(), ROOT / "examples/cards"
    run(bank, (cards / "source.sql").read_text())
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path),
        "BANK_URL": bank,
        "ONEMOMENT_STORE_URL": databases.empty(),
        "KAFKA_SERVERS": connect.bootstrap,
        "CONNECTOR_URL": f"{connect.url}/connectors/bank",
        "SERVE_HOST": "127.0.0.1",
        "SERVE_PORT": str(port),
    }
    client = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}", transport=httpx2.HTTPTransport(retries=10), timeout=120
    )
    with stopped_with_us(command, tmp_path / "service.log", cwd=cards, env=environment), client:
        until(lambda: client.get("/readyz").is_success, "the service", timeout_s=200)
        context = client.post("/v1/contexts/credit_limit", json={"params": {"account_id": 7}}).json()
        run(bank, "INSERT INTO customer_flags (customer_id, kind) VALUES (4, 'fraud')")
        attempt = {"receipt": context["receipt"], "params": {"new_limit": 5500}}
        assert client.post("/v1/actions/raise_limit", json=attempt).json()["refusal"]["kind"] == "changed"
    connect.call("DELETE", "/connectors/bank")
