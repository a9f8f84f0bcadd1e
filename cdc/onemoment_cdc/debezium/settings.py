"""The connector settings that the promises rest on, each with Debezium's default and the reason."""

from dataclasses import dataclass

from onemoment_cdc.debezium.values import PLACEHOLDER

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"

# PostgreSQL's settings for the text that Debezium parses. Its driver pins only DateStyle.
OUTPUT = ("extra_float_digits=3", "IntervalStyle=postgres", "bytea_output=hex", "lc_monetary=C")


@dataclass(frozen=True)
class Rule:
    setting: str
    default: str
    allowed: tuple[str, ...]  # We generate the first.
    otherwise: str


_SKIPPED = "a change that fails is skipped"

_COMMON = (
    Rule("provide.transaction.metadata", "false", ("true",), "events do not name their transaction"),
    Rule("skipped.operations", "t", ("none",), "those operations never reach the mirrors"),
    Rule("value.converter", "", (JSON_CONVERTER,), "the worker's own converter settings apply"),
    Rule("value.converter.schemas.enable", "true", ("true",), "scales and units are not sent"),
    Rule("value.converter.replace.null.with.default", "true", ("false",), "NULL arrives as the default"),
    Rule("value.converter.decimal.format", "base64", ("base64",), "decimals arrive in another form"),
    Rule("decimal.handling.mode", "precise", ("string", "precise"), "decimals are rounded"),
    Rule("binary.handling.mode", "bytes", ("bytes",), "bytes cannot be told from text"),
    Rule("event.converting.failure.handling.mode", "warn", ("fail",), "a value that fails becomes NULL"),
    Rule("event.processing.failure.handling.mode", "fail", ("fail",), _SKIPPED),
    Rule("errors.tolerance", "none", ("none",), _SKIPPED),
    Rule("field.name.adjustment.mode", "none", ("none",), "columns are renamed"),
    Rule("transforms", "", ("",), "events are reshaped or moved to other topics"),
    Rule("converters", "", ("",), "values arrive in forms that we do not know"),
    Rule("topic.delimiter", ".", (".",), "the topics have other names"),
    Rule("topic.transaction", "transaction", ("transaction",), "the transaction topic has another name"),
    Rule(
        "snapshot.mode",
        "initial",
        ("no_data", "initial", "when_needed", "always", "never", "recovery"),
        "changes may not be streamed",
    ),
)

POSTGRES = (
    Rule(
        "connector.class", "", ("io.debezium.connector.postgresql.PostgresConnector",), "it is another source"
    ),
    *_COMMON,
    Rule("plugin.name", "decoderbufs", ("pgoutput",), "barriers are not sent"),
    Rule(
        "time.precision.mode", "adaptive", ("adaptive", "adaptive_time_microseconds"), "times are cut short"
    ),
    Rule("interval.handling.mode", "numeric", ("string",), "intervals lose their months and days"),
    Rule("include.unknown.datatypes", "false", ("true",), "columns of other types are left out"),
    Rule("hstore.handling.mode", "json", ("json",), "hstore arrives in another form"),
    Rule(
        "unavailable.value.placeholder", PLACEHOLDER, (PLACEHOLDER,), "the placeholder is taken for a value"
    ),
    Rule("slot.drop.on.stop", "false", ("false",), "changes made while the connector is stopped are lost"),
)

MYSQL = (
    Rule("connector.class", "", ("io.debezium.connector.mysql.MySqlConnector",), "it is another source"),
    *_COMMON,
    Rule(
        "time.precision.mode", "adaptive_time_microseconds", ("adaptive_time_microseconds",), "times are cut"
    ),
    Rule("bigint.unsigned.handling.mode", "long", ("precise",), "large unsigned values turn negative"),
    Rule("enable.time.adjuster", "true", ("false",), "years before 100 are moved"),
    Rule("inconsistent.schema.handling.mode", "fail", ("fail",), _SKIPPED),
    Rule("event.deserialization.failure.handling.mode", "fail", ("fail",), _SKIPPED),
)
