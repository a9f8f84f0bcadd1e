"""A source's `options` table, for the two Debezium readers."""

import re
from typing import Annotated

import msgspec

from onemoment_cdc.errors import CaptureError
from onemoment_cdc.specs import SourceSpec

Setting = str | int | bool


class EmbeddedOptions(msgspec.Struct, forbid_unknown_fields=True):
    slot: str | None = None
    publication: str | None = None
    wal_warning_mb: Annotated[float, msgspec.Meta(gt=0)] | None = None
    heap_mb: Annotated[int, msgspec.Meta(ge=128)] = 512
    debezium: dict[str, Setting] = {}


class KafkaOptions(msgspec.Struct, forbid_unknown_fields=True):
    bootstrap_servers: str
    topic_prefix: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+$")] | None = None
    publication: str | None = None
    connector_url: Annotated[str, msgspec.Meta(pattern="^https?://")] | None = None
    consumer: dict[str, Setting] = {}


def embedded_options(spec: SourceSpec) -> EmbeddedOptions:
    try:
        return msgspec.convert(dict(spec.options), EmbeddedOptions)
    except msgspec.ValidationError as error:
        raise _invalid(spec, error, EmbeddedOptions) from None


def kafka_options(spec: SourceSpec) -> KafkaOptions:
    try:
        return msgspec.convert(dict(spec.options), KafkaOptions)
    except msgspec.ValidationError as error:
        raise _invalid(spec, error, KafkaOptions) from None


def topic_prefix(spec: SourceSpec) -> str:
    return topic_name(str(spec.options.get("topic_prefix") or spec.name))


def topic_name(*parts: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", ".".join(parts))


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _invalid(spec: SourceSpec, error: Exception, options: type[msgspec.Struct]) -> CaptureError:
    return CaptureError(
        "invalid_option",
        f"[sources.{spec.name}.options] is wrong: {error}.",
        f'Reader "{spec.reader}" takes {", ".join(options.__struct_fields__)}. '
        'Quote a setting that has dots, as in "max.batch.size" = 512.',
    )
