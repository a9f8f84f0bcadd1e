"""Reads a connector's topics from given offsets. It joins no group and commits nothing to Kafka."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

from confluent_kafka import (
    TIMESTAMP_CREATE_TIME,
    Consumer,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from onemoment_cdc.debezium.assembly import BOUNDARIES
from onemoment_cdc.debezium.options import KafkaOptions, as_text
from onemoment_cdc.errors import CaptureError

REQUEST_TIMEOUT_S = 10
MESSAGES_AT_ONCE_MAX = 2000

Offsets = dict[str, int]  # By "topic partition".

_FIXED = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "allow.auto.create.topics": "false",
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
_DEFAULTS = {
    "group.id": "onemoment",
    "fetch.wait.max.ms": "50",
    "fetch.queue.backoff.ms": "10",
    "queued.max.messages.kbytes": "16384",
}


class Topics:
    def __init__(self, options: KafkaOptions, boundaries: str, others: Sequence[str]) -> None:
        self._servers = options.bootstrap_servers
        self._boundaries = boundaries
        self._names = {boundaries, *others}
        self._streams = {f"{boundaries} 0": BOUNDARIES}
        self._next: Offsets = {}
        self._paused: set[str] = set()
        chosen = {key: as_text(value) for key, value in options.consumer.items()}
        config = {"bootstrap.servers": self._servers, **_DEFAULTS, **chosen, **_FIXED}
        try:
            self._consumer = Consumer({**config, "logger": logging.getLogger(__name__)})
        except KafkaException as error:
            message = f"The Kafka consumer's settings are wrong: {error.args[0].str()}."
            raise CaptureError("invalid_option", message, "Check the option consumer.") from None

    def partitions(self) -> list[str]:
        """Those that exist now. A table's topic appears with its first change."""
        try:
            topics = self._consumer.list_topics(timeout=REQUEST_TIMEOUT_S).topics
        except KafkaException as error:
            raise self._unreachable(error.args[0]) from None
        found = [
            f"{name} {number}" for name in self._names & topics.keys() for number in topics[name].partitions
        ]
        if f"{self._boundaries} 1" in found:
            raise CaptureError(
                "transaction_topic_split",
                f"Topic {self._boundaries} has several partitions, so it does not give the commit order.",
                "Create it again with one partition.",
            )
        return found

    def bounds(self) -> dict[str, tuple[int, int]]:
        """Each partition's first offset and the one after its last."""
        try:
            return {
                name: self._consumer.get_watermark_offsets(_partition(name), timeout=REQUEST_TIMEOUT_S)
                for name in self.partitions()
            }
        except KafkaException as error:
            raise self._unreachable(error.args[0]) from None

    def follow(self, offsets: Mapping[str, int]) -> None:
        """Start on each partition that is not yet being read: at its offset, or else at its start."""
        new = {name: offsets.get(name, 0) for name in self.partitions() if name not in self._next}
        for name in new:
            self._streams.setdefault(name, len(self._streams))
        self._next |= new
        if new:
            self._consumer.incremental_assign([_partition(name, offset) for name, offset in new.items()])

    def messages(self, timeout_s: float) -> Iterator[tuple[int, int, int, bytes | None]]:
        """Stream, offset, time of sending and value of those at hand, after waiting that long for one."""
        if (first := self._consumer.poll(max(timeout_s, 0))) is None:
            return
        for message in (first, *self._consumer.consume(MESSAGES_AT_ONCE_MAX, 0)):
            if error := message.error():
                raise self._unreachable(error)
            name, offset = f"{message.topic()} {message.partition()}", message.offset() or 0
            self._next[name] = offset + 1
            kind, time_ms = message.timestamp()
            yield self._streams[name], offset, time_ms * (kind == TIMESTAMP_CREATE_TIME), message.value()

    def hold(self, *, boundaries: bool, events: bool) -> None:
        """Stop fetching the side that has run ahead of the other."""
        wanted = {name for name in self._next if (events if self._streams[name] else boundaries)}
        if wanted != self._paused:
            self._consumer.pause([_partition(name) for name in wanted - self._paused])
            self._consumer.resume([_partition(name) for name in self._paused - wanted])
            self._paused = wanted

    def fence(self) -> Callable[[], bool]:
        ends = {name: end for name, (_, end) in self.bounds().items() if name != f"{self._boundaries} 0"}
        self.follow({})

        def passed() -> bool:
            # The consumer's own position also steps over the markers of Kafka's transactions.
            behind = [name for name, end in ends.items() if self._next[name] < end]
            positions = self._consumer.position([_partition(name) for name in behind])
            return all(at.offset >= ends[name] for name, at in zip(behind, positions, strict=True))

        return passed

    def offsets(self, needed: Mapping[int, int]) -> Offsets:
        """Where to resume, given the first offset still needed from some streams."""
        return {name: needed.get(self._streams[name], offset) for name, offset in self._next.items()}

    def close(self) -> None:
        self._consumer.close()

    def _unreachable(self, error: KafkaError) -> CaptureError:
        return CaptureError(
            "kafka_unreachable",
            f"Kafka at {self._servers} cannot be read: {error.str()}.",
            "Check the options bootstrap_servers and consumer.",
        )


def _partition(name: str, offset: int | None = None) -> TopicPartition:
    topic, number = name.split()
    return (
        TopicPartition(topic, int(number)) if offset is None else TopicPartition(topic, int(number), offset)
    )
