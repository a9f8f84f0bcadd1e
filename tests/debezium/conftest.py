import contextlib

import pytest

from tests.debezium.rigs import ConnectorRig, EngineRig
from tests.support import kafka, mysql


@pytest.fixture(scope="package")
def connect():
    with kafka.broker() as bootstrap, kafka.Connect(bootstrap) as worker:
        yield worker


@pytest.fixture(scope="package")
def mysql_server():
    with mysql.mysql_server() as url:
        yield url


@pytest.fixture(params=["debezium", "kafka"])
def make_rig(request, databases):
    """Makes a rig for each reader, on a new PostgreSQL database unless it is given a source."""
    kafka.require("java")
    with contextlib.ExitStack() as rigs:

        def make(source_url=None):
            urls = (source_url or databases.empty(), databases.store())
            if request.param == "debezium":
                return rigs.enter_context(EngineRig(*urls))
            return rigs.enter_context(ConnectorRig(*urls, request.getfixturevalue("connect")))

        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()
