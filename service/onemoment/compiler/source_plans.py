"""Compiles the statements that an action runs at a source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg

from onemoment.compiler import analysis, names, rows
from onemoment.compiler.action_analysis import AnalysedAction
from onemoment.compiler.scope import Scope
from onemoment.compiler.writes import outline
from onemoment.project import sql_text
from onemoment.project.model import Section, Source, Statement, Write

RECEIPT_CLOCK = "receipt.clock"
_COLUMN_TYPES = """
SELECT attname, format_type(atttypid, -1) FROM pg_attribute
WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped
"""


@dataclass(frozen=True)
class Query:
    sql: str  # With $1, $2, ...
    placeholders: tuple[str, ...]  # What each of them stands for.


@dataclass(frozen=True)
class SourcePlan:
    source: Source
    types: Mapping[str, str]
    sections: Mapping[str, Section]  # All of the action's, whether or not the source can read them.
    checked: Sequence[str]  # Those that it depends on or takes values from.
    locks: Query
    check: Query  # One statement, so one snapshot: gives {parts, guards, effect}.
    after: Query  # The parts of the sections that the writes may have changed.
    has_siblings: bool
    writes: tuple[tuple[Write, Query], ...]  # A query that returns rows gives each as JSON first.


def plan_for(
    scope: Scope, analysed: AnalysedAction, rules: Mapping[str, Sequence[dict[str, Any]]]
) -> SourcePlan:
    """`rules` holds every comparison made of each section, so that digests match the store's."""
    assert analysed.source_name is not None
    source, action = scope.project.sources[analysed.source_name], analysed.action
    types = analysed.types | {RECEIPT_CLOCK: "timestamptz"}
    sections, guards, effects = _checked_at_source(scope, analysed)

    def part(section: Section) -> tuple[str, str]:
        sql = sql_text.fill(section.sql, lambda name: f":{RECEIPT_CLOCK if name == 'clock' else name}")
        listed = rows.rows_json(sql, analysed.facts[section].columns, section.rows_max + 1)
        digests = rows.digests_json(sql, rules.get(section.name, ()))
        return section.name, (
            f"(SELECT jsonb_build_object('rows', _rows, 'digests', CASE WHEN jsonb_array_length(_rows) >"
            f" {section.rows_max} THEN {digests} END) FROM (SELECT {listed} AS _rows OFFSET 0) _listed)"
        )

    samples = _type_samples(scope, source)

    def query(sql: str) -> Query:
        return _query(sql, source, types, samples)

    check = {
        "parts": rows.json_object(map(part, sections)),
        "guards": rows.json_object((guard.name, f"({guard.sql}\n)") for guard in guards),
        "effect": rows.json_object(
            (effect.name, rows.effect_json(effect.sql, analysed.facts[effect].columns, effect.one))
            for effect in effects
        ),
    }
    changed = [section for section in sections if analysed.facts[section].tables & analysed.written]
    locked = (
        " || ".join(rows.locked_rows(lock.name, lock.sql) for lock in analysed.source.locks) or "ARRAY['']"
    )
    _warn_of_unchecked(scope, analysed, {*sections, *guards, *effects})
    return SourcePlan(
        source=source,
        types=types,
        sections=analysed.sections,
        checked=analysed.checked,
        # The clock is read in an outer query, so only after the locks are held.
        locks=query(
            f"SELECT _rows, clock_timestamp()::text FROM (SELECT {locked} AS _rows OFFSET 0) _locked"
        ),
        check=query(f"SELECT {rows.json_object(check.items())}::text"),
        after=query(f"SELECT {rows.json_object(map(part, changed))}::text"),
        has_siblings=scope.project.has_siblings(action),
        writes=tuple((write, query(_returning_json(write.sql))) for write in analysed.source.writes),
    )


def _warn_of_unchecked(scope: Scope, analysed: AnalysedAction, checked: set[Statement]) -> None:
    """A read of a written table that only the store makes can be overtaken by the source's own writers."""
    action, source = analysed.action, analysed.source_name
    rules = (*action.guards, *action.effects)
    valued = {name.partition(".")[0] for s in rules for name in sql_text.placeholders(s.sql) if "." in name}
    relied_on = (s for name, s in analysed.sections.items() if name in action.depends_on or name in valued)
    for statement in (*relied_on, *rules):
        overlap = scope.tables_behind(analysed.facts[statement]) & analysed.written
        if statement not in checked and any(schema == source for schema, _ in overlap):
            message = (
                f'"{statement.name}" reads what "{action.name}" writes, but cannot be checked again at'
                f' "{source}" under its locks.'
            )
            hint = "Split it, so that one part reads only that source, with no view or function of the store."
            scope.problems.warn(statement.place, "not_checked_at_source", message, hint)


def _checked_at_source(
    scope: Scope, analysed: AnalysedAction
) -> tuple[list[Section], list[Statement], list[Section]]:
    def reads_only_source(statement: Statement) -> bool:
        facts = analysed.facts[statement]
        # One that reads no table may still use a section's value, which the source gives anew.
        return not facts.own_functions and all(schema == analysed.source_name for schema, _ in facts.tables)

    def matters(section: Section) -> bool:
        return section.name in analysed.checked or bool(analysed.facts[section].tables & analysed.written)

    return (
        [s for s in analysed.sections.values() if not s.search and matters(s) and reads_only_source(s)],
        list(filter(reads_only_source, analysed.action.guards)),
        list(filter(reads_only_source, analysed.action.effects)),
    )


def _returning_json(sql: str) -> str:
    shape = outline(sql)
    if not shape.returns_rows:
        return sql
    start = f"{shape.prefix}\n," if shape.prefix.strip() else "WITH"
    return f"{start} _row AS ({shape.main}\n) SELECT to_jsonb(_row)::text, _row.* FROM _row"


def _type_samples(scope: Scope, source: Source) -> dict[str, str]:
    """For each type in the mirrors, as the store names it, an expression of that type at the source."""
    samples: dict[str, str] = {}
    for table in source.tables:
        mirror = sql_text.quote_name(source.name, table.name)
        for column, type in scope.store.execute(_COLUMN_TYPES, [mirror]):
            sample = f"(NULL::{sql_text.quote_name(table.schema, table.name)}).{sql_text.quote_name(column)}"
            samples |= {type: sample, f"{type}[]": f"ARRAY[{sample}]"}
    return samples


def _query(sql: str, source: Source, types: Mapping[str, str], samples: Mapping[str, str]) -> Query:
    used: list[str] = []

    def parameter(name: str) -> str:
        used.append(name)
        number, type = f"${len(used)}", types[name]
        if "." not in type:
            return f"({number}::{type})"
        # An enum has another name in the store. Left to itself, the source could compare it as text.
        return f"(CASE WHEN true THEN {number} ELSE {samples[type]} END)" if type in samples else number

    return Query(sql_text.fill(names.at_home(sql, [source]), parameter), tuple(used))


def try_at_source(scope: Scope, analysed: AnalysedAction, connection: psycopg.Connection) -> None:
    """Have the source parse each statement that it will be asked to run."""
    assert analysed.source_name is not None
    source = scope.project.sources[analysed.source_name]
    sections, guards, effects = (
        _checked_at_source(scope, analysed) if _is_complete(analysed) else ([], [], [])
    )
    statements: Iterable[Statement] = (
        *analysed.source.writes,
        *analysed.source.locks,
        *sections,
        *guards,
        *effects,
    )
    samples = _type_samples(scope, source)
    failed = set()
    for statement in statements:
        if statement.place in failed or not analysed.types.keys() >= set(
            sql_text.placeholders(statement.sql)
        ):
            continue
        sql = _query(statement.sql, source, analysed.types, samples).sql
        try:
            analysis.describe(connection, sql)
        except psycopg.DatabaseError as error:
            failed.add(statement.place)  # A write's derived lock would repeat its mistake.
            analysis.report(error, statement, sql, scope.problems, f'At source "{source.name}": ')


def _is_complete(analysed: AnalysedAction) -> bool:
    reads = (*analysed.sections.values(), *analysed.action.guards, *analysed.action.effects)
    return all(statement in analysed.facts for statement in reads)
