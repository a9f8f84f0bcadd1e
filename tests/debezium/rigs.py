"""Capture's rig, with Debezium in between."""

import uuid

import psutil

from onemoment_cdc.debezium.config import connect_config
from tests.capture.rig import Rig
from tests.support import mysql
from tests.support.waiting import until


class DebeziumRig(Rig):
    def source(self, statement, params=None):
        if self.source_url.startswith("mysql://"):
            return mysql.run(self.source_url, statement, params)
        return super().source(statement, params)

    def follow(self, *arguments, **changes):
        capture = super().follow(*arguments, **changes)
        self.watch_readiness()
        return capture

    def copied_again(self):
        """Why any mirror was copied again, which would hide a change that was streamed wrongly."""
        return " ".join(self.was_not_ready(table.name) for table in self.spec.tables).strip()


class EngineRig(DebeziumRig):
    def __init__(self, source_url, store_url):
        super().__init__(source_url, store_url, "debezium")

    def configure(self, settings):
        self.spec.options["debezium"] = settings

    def interrupt_inside(self, table, rows):
        """Kill the engine once it has passed on a part of the transaction just committed."""
        [engine] = [
            p for p in psutil.Process().children(recursive=True) if "engine_process" in str(p.cmdline())
        ]
        reader = engine.parent()
        start = reader.io_counters().read_chars
        until(lambda: reader.io_counters().read_chars > start + 2**20, "the engine to send events")
        engine.kill()
        assert self.store(f"SELECT count(*) FROM bank.{table}") == [(0,)]


class ConnectorRig(DebeziumRig):
    """Runs the generated configuration in Kafka Connect, with three partitions for each table."""

    def __init__(self, source_url, store_url, connect):
        self.connect = connect
        self.prefix = f"bank_{uuid.uuid4().hex[:8]}"
        self.path = f"/connectors/{self.prefix}"
        self.settings = {"topic.creation.default.partitions": "3"}
        self.sent = None
        options = {"bootstrap_servers": connect.bootstrap, "topic_prefix": self.prefix}
        super().__init__(source_url, store_url, "kafka", options | {"publication": "for_debezium"})

    def __exit__(self, *error):
        super().__exit__(*error)
        if self.sent:
            self.connect.call("DELETE", self.path)

    def configure(self, settings):
        self.settings |= settings

    def interrupt_inside(self, table, rows):
        """Kill Connect once its stored offset is inside the transaction just committed."""

        def is_inside():
            [stored] = self.connect.call("GET", f"{self.path}/offsets")["offsets"]
            return 0 < stored["offset"].get(f"transaction_data_collection_order_public.{table}", 0) < rows

        until(is_inside, "an offset inside the transaction")
        self.connect.kill()
        assert self.store(f"SELECT count(*) FROM bank.{table}") == [(0,)]
        self.connect.start()
        self.sent = None
        self.start_connector()

    def start(self):
        self.start_connector()
        return super().start()

    def start_connector(self):
        if (config := connect_config(self.spec) | self.settings) != self.sent:
            self.connect.call("PUT", f"{self.path}/config", config)
            self.sent = config
        if not self.source_url.startswith("mysql://"):
            streaming = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND active"
            until(lambda: self.source(streaming, [config["slot.name"]]), "the connector to stream")
