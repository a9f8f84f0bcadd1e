"""The real service keeps all six promises under random agents, source writers and faults."""

import os
import random
from collections import Counter

import pytest

from tests.history.checker.promises import breaches
from tests.history.cluster import cluster
from tests.history.faults import FAULTS
from tests.history.workload import MIXES
from tests.support.postgres import scratch_server

FIRST_SEED = int(os.environ.get("HISTORY_SEED", "1"))


@pytest.fixture(scope="module")
def real(module_databases):
    with (
        scratch_server() as server,
        cluster(module_databases.empty(), server.database("store"), server) as running,
    ):
        yield running


def outcomes(history):
    last = [(r.action, r.replies[-1][1]["refusal"]) for r in history.requests if r.replies]
    return Counter((action, refusal["kind"] if refusal else "committed") for action, refusal in last)


async def test_every_promise_holds_through_each_fault(real):
    history = await real.record(FIRST_SEED, 300, faults=list(FAULTS))
    assert breaches(history) == {}
    # Refusing everything would keep most of the promises too.
    kinds = ("committed", "changed", "rule")
    assert outcomes(history).keys() >= {(a, kind) for a in ("raise_limit", "pay_out") for kind in kinds}
    assert any(request.replay_of for request in history.makers().values())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED + 1, FIRST_SEED + 7))
async def test_every_promise_holds_through_long_runs(real, seed):
    faults = random.Random(seed).choices(list(FAULTS), k=10)
    history = await real.record(seed, 1200, list(MIXES)[seed % len(MIXES)], faults)
    print(f"Seed {seed}: {len(history.readings)} contexts, {dict(outcomes(history))}, faults {faults}")
    assert breaches(history) == {}
    assert sum(count for (_, kind), count in outcomes(history).items() if kind == "committed") > 100
