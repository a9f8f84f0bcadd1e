"""Capture's conformance suite, against both Debezium readers."""

import pytest

from tests.capture import test_conformance as suite
from tests.debezium.rigs import ConnectorRig, EngineRig

pytestmark = pytest.mark.jvm


class TestEmbedded(suite.Conformance):
    @pytest.fixture(scope="class")
    @classmethod
    def unstarted(cls, module_databases, java):
        with EngineRig(module_databases.empty(), module_databases.store()) as rig:
            yield rig


class TestKafka(suite.Conformance):
    @pytest.fixture(scope="class")
    @classmethod
    def unstarted(cls, module_databases, connect):
        with ConnectorRig(module_databases.empty(), module_databases.store(), connect) as rig:
            yield rig
