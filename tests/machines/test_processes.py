"""Two `onemoment serve` processes on one store: one captures, and both serve."""

import asyncio

import httpx2
import psutil
import pytest

from tests.history.cluster import cluster
from tests.support.locks import holding, paused_capture, until_waiting
from tests.support.postgres import run, value
from tests.support.waiting import eventually, until

_STREAMING = """
SELECT client_port FROM pg_stat_activity WHERE backend_type = 'walsender' AND datname = current_database()
"""


@pytest.fixture(scope="module")
def pair(module_databases):
    patient = {f"ONEMOMENT_{name}_TIMEOUT_MS": "60000" for name in ("CATCH_UP", "LOCK", "SOURCE_WRITE")}
    with cluster(module_databases.empty(), module_databases.store(), env=patient) as running:
        fill = (
            "INSERT INTO accounts SELECT n, (n + 1) / 2, 'open', 'Street', 70 FROM generate_series(1, 40) n"
        )
        run(running.source_url, fill)
        yield running


def leader_and_follower(pair):
    """The leader is the one whose child holds the replication connection."""

    def find():
        ports = {port for (port,) in run(pair.source_url, _STREAMING)}
        for services in (pair.services, pair.services[::-1]):
            children = psutil.Process(services[0].process.pid).children()
            if any(
                socket.laddr.port in ports for child in children for socket in child.net_connections("tcp")
            ):
                return services
        return None

    return until(find, "one process to capture")


async def post(service, path, **body):
    async with httpx2.AsyncClient(timeout=180, trust_env=False, verify=False) as client:
        return (await client.post(service.url + path, json=body)).raise_for_status().json()


async def read(service, card):
    return await post(service, "/v1/contexts/card", params={"card": card}, freshness="now")


def act(service, action, seen, amount, tag="x"):
    body = {"receipt": seen["receipt"], "params": {"amount": amount, "tag": tag}}
    return asyncio.create_task(post(service, f"/v1/actions/{action}", **body))


async def test_the_process_that_does_not_capture_still_waits_for_the_source(pair):
    leader, follower = leader_and_follower(pair)
    flagged, clean = await read(leader, 1), await read(leader, 3)
    with paused_capture(pair.store_url):
        run(pair.source_url, "INSERT INTO flags (customer_id) VALUES (1)")
        attempts = [act(follower, "raise_limit", seen, 6000) for seen in (flagged, clean)]
        # The control: what the follower would have checked, had it not waited.
        assert (await post(follower, "/v1/contexts/card", params={"card": 1}))["sections"]["flags"] == []
    refused, committed = await asyncio.gather(*attempts)
    assert refused["refusal"]["guard"] == "not_flagged"
    assert committed["outcome"] == "committed"


async def test_two_processes_queue_on_one_subject(pair):
    cards = dict(zip((5, 6), pair.services, strict=True))
    seen = {card: await read(service, card) for card, service in cards.items()}
    with holding(pair.store_url, "LOCK state.limits IN SHARE MODE"):
        attempts = [act(service, "raise_limit", seen[card], 8000) for card, service in cards.items()]
        await until_waiting(pair.store_url, 2)
    replies = await asyncio.gather(*attempts)
    assert {(reply["refusal"] or {}).get("guard") for reply in replies} == {None, "under_cap"}


async def test_one_call_sent_to_both_writes_the_source_once(pair):
    seen = await read(pair.services[0], 7)
    with holding(pair.source_url, "LOCK entries IN SHARE MODE"):
        attempts = [act(service, "pay_out", seen, 10, "both") for service in pair.services]
        await until_waiting(pair.source_url, 2)
    replies = await asyncio.gather(*attempts)
    assert {(reply["outcome"], reply["action_id"]) for reply in replies} == {
        ("committed", replies[0]["action_id"])
    }
    assert value(pair.source_url, "SELECT count(*) FROM entries WHERE tag = 'both'") == 1


async def test_the_follower_finishes_what_a_killed_leader_began(pair):
    leader, follower = leader_and_follower(pair)
    paying, later = await read(leader, 9), await read(leader, 11)
    paid = "SELECT count(*) FROM entries WHERE tag = 'killed'"
    with holding(pair.source_url, "LOCK entries IN SHARE MODE") as gate:
        lost = act(leader, "pay_out", paying, 10, "killed")
        await until_waiting(pair.source_url)
        with paused_capture(pair.store_url):
            gate.commit()
            await eventually(lambda: value(pair.source_url, paid) == 1)
            leader.kill()  # The source has the write; the mirror and the ledger do not.
    with pytest.raises(httpx2.TransportError):
        await lost
    run(pair.source_url, "INSERT INTO flags (customer_id) VALUES (6)")

    assert (await act(follower, "raise_limit", later, 6000))["refusal"]["guard"] == "not_flagged"
    resent = await act(follower, "pay_out", paying, 10, "killed")
    assert resent["outcome"] == "committed"
    assert resent["context"]["sections"]["account"]["balance"] == 60
    assert value(pair.source_url, paid) == 1
    assert run(pair.store_url, "SELECT outcome FROM onemoment.ledger WHERE params ->> 'tag' = 'killed'") == [
        ("committed",)
    ]
