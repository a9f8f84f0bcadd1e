"""Checks a connector's configuration against what a source needs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onemoment_cdc.debezium import settings
from onemoment_cdc.debezium.config import Config, collections, publication_of
from onemoment_cdc.debezium.events import BARRIER_PREFIX
from onemoment_cdc.debezium.options import as_text, topic_prefix
from onemoment_cdc.errors import CaptureError
from onemoment_cdc.plugins import is_mysql
from onemoment_cdc.shapes import TableShape
from onemoment_cdc.specs import SourceSpec

_LIST_COMMA = re.compile(r"(?<!\\),")
_ALTERS_COLUMNS = re.compile(r"column\.(mask|truncate)\..*")


def connector_problems(
    spec: SourceSpec, given: Mapping[str, Any], tables: Sequence[TableShape] = ()
) -> list[CaptureError]:
    """For a Kafka Connect connector. Without `tables`, only the project's listed columns are checked."""
    config = {key: as_text(value).strip() for key, value in given.items() if value is not None}
    names = [settings.Rule("topic.prefix", "", (topic_prefix(spec),), "we read other topics")]
    if not is_mysql(spec):
        publication = (publication_of(spec),)
        names.append(settings.Rule("publication.name", "dbz_publication", publication, "gaps go unnoticed"))
    return [*_broken(config, names), *setting_problems(spec, config, tables)]


def setting_problems(spec: SourceSpec, config: Config, tables: Sequence[TableShape]) -> list[CaptureError]:
    rules = settings.MYSQL if is_mysql(spec) else settings.POSTGRES
    problems = list(_broken(config, rules))
    pinned = config.get("database.options", "").lower()
    if not is_mysql(spec) and (loose := [each for each in settings.OUTPUT if each.lower() not in pinned]):
        message = "database.options leaves the source's own output settings in force, which may round values."
        problems.append(_problem(message, f"Add to it: {' '.join(f'-c {each}' for each in loose)}"))
    try:
        problems += _left_out(spec, config, tables)
    except re.error as error:
        problems.append(
            _problem(f"The pattern {error.pattern!r} cannot be read: {error.msg}.", "Simplify it.")
        )
    return problems


def _broken(config: Config, rules: Sequence[settings.Rule]) -> Iterator[CaptureError]:
    for rule in rules:
        value = config.get(rule.setting, rule.default)
        is_name = rule.setting in ("topic.prefix", "publication.name")
        if value not in rule.allowed and (is_name or value.lower() not in rule.allowed):
            found = f"is {value}" if rule.setting in config else "is not set"
            fix = f"Set {rule.setting}={rule.allowed[0]}." if rule.allowed[0] else f"Remove {rule.setting}."
            yield _problem(f"{rule.setting} {found}, so {rule.otherwise}.", fix)


def _left_out(spec: SourceSpec, config: Config, tables: Sequence[TableShape]) -> Iterator[CaptureError]:
    needed = [("table", f"{schema}.{table}") for schema, table in collections(spec)]
    needed += [("database" if is_mysql(spec) else "schema", schema) for schema, _ in collections(spec)]
    columns = [f"{table}.{column}" for table in spec.tables for column in table.columns or ()]
    columns += [f"{table.spec}.{column.name}" for table in tables for column in table.carried]
    needed += [("column", column) for column in columns]
    if not is_mysql(spec):
        needed.append(("message.prefix", BARRIER_PREFIX))
    for kind, name in dict.fromkeys(needed):
        include, exclude = f"{kind}.include.list", f"{kind}.exclude.list"
        if config.get(include) and not _matches(config[include], name):
            yield _problem(f"{include} leaves out {name}.", f"Add it to {include}.")
        if _matches(config.get(exclude, ""), name):
            yield _problem(f"{exclude} leaves out {name}.", f"Take it out of {exclude}.")
    for setting in filter(_ALTERS_COLUMNS.fullmatch, config):
        for column in dict.fromkeys(columns):
            if _matches(config[setting], column):
                yield _problem(f"{setting} alters {column}.", "Leave it out of the table's columns instead.")


def _matches(patterns: str, name: str) -> bool:
    return any(re.fullmatch(each.strip(), name, re.IGNORECASE) for each in _LIST_COMMA.split(patterns))


def _problem(message: str, hint: str) -> CaptureError:
    return CaptureError("connector_setting", message, hint)
