import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import Databases, scratch_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    with scratch_server() as server:
        yield server


@pytest.fixture
def databases(postgres):
    with Databases(postgres) as made:
        yield made


@pytest.fixture(scope="module")
def module_databases(postgres):
    with Databases(postgres) as made:
        yield made
