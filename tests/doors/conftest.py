import pytest

from tests.doors.service import Bank, Service
from tests.support.postgres import Databases


@pytest.fixture(scope="package")
def bank(postgres):
    with Databases(postgres) as databases:
        yield Bank(databases)


@pytest.fixture(scope="package")
def service(bank):
    """With the default settings: on loopback, where keys work but none is needed."""
    with Service(bank) as started:
        yield started.ready()


@pytest.fixture
def account(bank):
    return bank.unused_account()
