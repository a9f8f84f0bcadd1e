"""Compiles the store's side of an action: its subjects, locks, judgement and writes."""

import hashlib
from collections.abc import Iterable
from typing import Any

from onemoment.compiler import plpgsql, rows
from onemoment.compiler.action_analysis import AnalysedAction
from onemoment.compiler.scope import Scope
from onemoment.limits import Limits
from onemoment.project import sql_text
from onemoment.project.model import Statement, Write
from onemoment.project.sql_text import quote_name, quote_text

RESULT_ROWS_MAX = 200


def missed_message(write: Write) -> str:
    return write.message or f'The write "{write.name}" found no row to change. Nothing was written.'


def declaration(scope: Scope, analysed: AnalysedAction, limits: Limits) -> dict[str, Any]:
    """What the store's functions need to know of the action."""
    action = analysed.action
    declared = scope.needs(analysed.facts.values()) | {
        "contexts": action.contexts,
        "mode": action.mode,
        "receipt_age_max_s": action.receipt_age_max_s,
        "depends_on": analysed.rules,
        "checked": analysed.checked,
        "unchecked": {name: None for name in analysed.sections if name not in analysed.checked},
        "sections": {name: _identity(section) for name, section in analysed.sections.items()},
        "guards": [
            {"name": g.name, "message": g.message, "overridable": g.overridable, "final": g.final}
            for g in action.guards
        ],
    }
    reads_clock = any("clock" in sql_text.placeholders(section.sql) for section in analysed.sections.values())
    if analysed.checked == list(analysed.sections) and not reads_clock:
        declared["check_is_fresh"] = True
    if written := [
        name
        for name, section in analysed.sections.items()
        if scope.tables_behind(analysed.facts[section]) & analysed.written
    ]:
        declared["written"] = written
    if scope.project.has_siblings(action):
        declared["has_siblings"] = True
    if any("assert_locked" in facts.own_functions or facts.opaque for facts in analysed.facts.values()):
        declared["asserts_locks"] = True
    if action.effects:
        declared["effects"] = {
            effect.name: rows.comparison_rule(rows.shown(analysed.facts[effect].columns))
            for effect in action.effects
        }
        declared["effects_with_a_row"] = [e.name for e in action.effects if e.one and not e.optional]
    if analysed.source_name:
        declared["writes_source"] = analysed.source_name
        declared["intent_lifetime_s"] = limits.source_write_timeout_ms / 1000
    return declared


def _identity(section: Statement) -> dict[str, Any]:
    text = " ".join(token.text for token in sql_text.tokens(section.sql))
    return {
        "sql": hashlib.sha256(text.encode()).hexdigest()[:16],
        "params": [used for used in sql_text.placeholders(section.sql) if used != "clock"],
    }


def _json_of(analysed: AnalysedAction, placeholder: str) -> str:
    section, _, column = placeholder.partition(".")
    if not column:
        return f"(_values -> {quote_text(placeholder)})"
    if analysed.sections_and_effects[section].one:
        return f"(_view #> ARRAY['sections', {quote_text(section)}, {quote_text(column)}])"
    return f"onemoment.column_of(_view, {quote_text(section)}, {quote_text(column)})"


def _variables(analysed: AnalysedAction, statements: Iterable[Statement]) -> list[str]:
    used = dict.fromkeys(name for statement in statements for name in sql_text.placeholders(statement.sql))
    return [
        f"{plpgsql.variable(name)} {analysed.types[name]}"
        f" := {plpgsql.typed(_json_of(analysed, name), analysed.types[name])};"
        for name in used
    ]


def _sql(scope: Scope, statement: Statement) -> str:
    return plpgsql.with_variables(scope.resolve(statement.sql))


def subjects_code(analysed: AnalysedAction) -> str:
    parts = []
    for kind, names in analysed.action.subjects.items():
        kind_sql = f"{_json_of(analysed, kind[1:])} #>> '{{}}'" if kind.startswith(":") else quote_text(kind)
        parts += [f"onemoment.subjects_of({kind_sql}, {_json_of(analysed, name)})" for name in names]
    return f"RETURN {' || '.join(parts) or 'ARRAY[]::text[]'};"


def locks_code(scope: Scope, analysed: AnalysedAction) -> str:
    locks = analysed.store.locks
    statements = [
        f"_rows := {rows.row_hashes(_sql(scope, lock))};\n"
        f"_locked := _locked || {rows.with_count(lock.name, '_rows')};"
        for lock in locks
    ]
    declarations = ["_rows text[]; _locked text[] := '{}';", *_variables(analysed, locks)]
    return plpgsql.block(declarations, [*statements, "RETURN _locked;"])


def judge_code(scope: Scope, analysed: AnalysedAction) -> str:
    action = analysed.action
    guards = rows.json_object((guard.name, f"({_sql(scope, guard)}\n)") for guard in action.guards)
    statements = [f"_guards := {guards};"]
    if action.effects:
        effects = rows.json_object(
            (effect.name, rows.effect_json(_sql(scope, effect), analysed.facts[effect].columns, effect.one))
            for effect in action.effects
        )
        # An effect may rely on the guards, so its error must not hide their message.
        required = rows.json_constant({guard.name: True for guard in action.guards if not guard.overridable})
        statements.append(f"IF _guards @> {required} THEN _effect := {effects}; END IF;")
    declarations = ["_guards jsonb; _effect jsonb;", *_variables(analysed, (*action.guards, *action.effects))]
    return plpgsql.block(
        declarations, [*statements, "RETURN jsonb_build_object('guards', _guards, 'effect', _effect);"]
    )


def writes_code(scope: Scope, analysed: AnalysedAction) -> str:
    statements = []
    for write in analysed.store.writes:
        if columns := analysed.facts[write].columns:
            statements.append(f"""
_rows := '{{}}';
FOR _row IN {_sql(scope, write)}
LOOP
    IF cardinality(_rows) < {RESULT_ROWS_MAX} THEN
        _rows := array_append(_rows, {rows.row_json(columns)});
    END IF;
END LOOP;
_result := _result || jsonb_build_object({quote_text(write.name)}, to_jsonb(_rows));""")
        else:
            statements.append(f"{_sql(scope, write)}\n;")
        if not write.optional:
            message = quote_text(missed_message(write))
            statements.append(f"IF NOT FOUND THEN RAISE SQLSTATE 'OM002' USING MESSAGE = {message}; END IF;")
    declarations = [
        "_row record; _rows jsonb[]; _result jsonb := '{}';",
        *_variables(analysed, analysed.store.writes),
    ]
    return plpgsql.block(declarations, [*statements, "RETURN _result;"])


def sql_door(name: str) -> str:
    """A function of its own, so that a role can be granted this action alone."""
    arguments = (
        "receipt text, params jsonb DEFAULT '{}',"
        " idempotency_key text DEFAULT NULL, conversation text DEFAULT NULL"
    )
    call = f"onemoment.act_from_sql({quote_text(name)}, receipt, params, idempotency_key, conversation)"
    return plpgsql.function(
        f"onemoment_actions.{quote_name(name)}({arguments}) RETURNS jsonb",
        "SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp",
        plpgsql.block([], [f"RETURN {call};"]),
    )
