"""Compiles a context into one branch of onemoment_project.read."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from onemoment.compiler import lint, plpgsql, rows
from onemoment.compiler.analysis import Facts
from onemoment.compiler.scope import Scope
from onemoment.project import sql_text
from onemoment.project.model import Context, Section
from onemoment.project.sql_text import quote_name, quote_text
from onemoment.search.sections import section_code

Rules = Sequence[dict[str, Any]]

# The planner can see a setting when it makes a reusable plan, but not a variable. With the clock in a
# variable it cannot tell how narrow a window is, and so plans that section anew at every call.
_KEEP_CLOCK = "_kept text := set_config('onemoment.window_clock', extract(epoch FROM _clock)::text, true);"
_CLOCK = "to_timestamp(current_setting('onemoment.window_clock')::float8)"


def placeholder_types(context: Context) -> dict[str, str]:
    return {name: param.sql_type for name, param in context.params.items()} | {"clock": "timestamptz"}


def analyse_context(scope: Scope, context: Context) -> dict[str, Facts]:
    """The facts of each section that has no mistake."""
    analysed = {}
    for name, section in context.sections.items():
        if facts := scope.analyse_read(section, placeholder_types(context)):
            lint.check_columns(section, facts, scope.problems)
            analysed[name] = facts
    return analysed


def read_code(scope: Scope, context: Context, facts: Mapping[str, Facts], rules: Mapping[str, Rules]) -> str:
    """`rules` holds, for each section, the comparisons that actions make of it.

    If the caller lists sections in `_only`, the others are not read and are null.
    """
    declarations = ["_rows jsonb; _truncated jsonb := '{}'; _digests jsonb := '{}';"]
    if any("clock" in sql_text.placeholders(section.sql) for section in context.sections.values()):
        declarations.append(_KEEP_CLOCK)
    for name, param in context.params.items():
        value = plpgsql.typed(f"(_params -> {quote_text(name)})", param.sql_type)
        declarations.append(f"{plpgsql.variable(name)} {param.sql_type} := {value};")
    statements, stamps, targets = [], {}, {}
    for name, section in context.sections.items():
        targets[name] = target = f"_section_{name}"
        declarations.append(f"{quote_name(target)} jsonb;")
        sql = sql_text.fill(
            scope.resolve(section.sql), lambda n: _CLOCK if n == "clock" else plpgsql.variable(n)
        )
        columns = facts[name].columns
        if section.search:
            row_json = partial(rows.row_json, columns)
            code = section_code(
                scope.store, scope.project, section, sql, columns, row_json, target, scope.problems
            )
            reading = code.statements
            stamps[section.search.index] = code.stamp
        elif section.one:
            reading = _one_row(section, rows.rows_json(sql, columns, 2), target)
        else:
            listed = rows.rows_json(sql, columns, section.rows_max + 1)
            reading = _many_rows(section, listed, rows.digests_json(sql, rules.get(name, ())), target)
        statements.append(f"IF _only IS NULL OR _only ? {quote_text(name)} THEN {reading}\nEND IF;")
    parts = {
        "context": f"{quote_text(context.name)}::text",
        "params": "_params",
        "sections": rows.json_object(targets.items()),
        "truncated": "_truncated",
        "digests": "_digests",
    } | ({"search": rows.json_object(stamps.items())} if stamps else {})
    return plpgsql.block(declarations, [*statements, f"RETURN {rows.json_object(parts.items())};"])


def _one_row(section: Section, listed: str, target: str) -> str:
    several = quote_text(f'Section "{section.name}" is declared "one", but has several rows.')
    missing = quote_text(f'Section "{section.name}" has no row for ')
    not_found = f"jsonb_build_object('missing', {missing} || _params::text || '.')"
    return f"""
_rows := {listed};
{target} := _rows -> 0;
IF jsonb_array_length(_rows) > 1 THEN
    RETURN {plpgsql.fail(500, "several_rows", several, "Narrow its query, or drop the word one.")};
{"" if section.optional else f"ELSIF {target} IS NULL THEN RETURN {not_found};"}
END IF;"""


def _many_rows(section: Section, listed: str, digests: str, target: str) -> str:
    name, shown = quote_text(section.name), section.rows_max
    return f"""
{target} := {listed};
IF jsonb_array_length({target}) > {shown} THEN
    {target} := {target} - {shown};
    _rows := {digests};
    _digests := _digests || jsonb_build_object({name}, _rows);
    _truncated := _truncated || jsonb_build_object(
        {name}, jsonb_build_object('shown', {shown}, 'total', _rows -> 'total'));
END IF;"""
