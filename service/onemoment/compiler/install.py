"""Installs a project into a store whose mirrors exist."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import psycopg

from onemoment.compiler import actions, contexts, params, plpgsql, rows, source_plans
from onemoment.compiler.action_analysis import AnalysedAction, analyse_action
from onemoment.compiler.analysis import Facts, Table
from onemoment.compiler.guard_versions import note_guard_versions
from onemoment.compiler.scope import Scope
from onemoment.compiler.source_plans import SourcePlan
from onemoment.compiler.state import install_state, run_statement
from onemoment.compiler.time_zone import use_time_zone
from onemoment.compiler.writes import tables_written
from onemoment.errors import suggest
from onemoment.limits import Limits
from onemoment.project.model import Action, Context, Project, Statement
from onemoment.project.problems import Problem
from onemoment.project.sql_text import quote_name, quote_text
from onemoment.search.install import install_search
from onemoment.store.catalog import Column

SectionFacts = Mapping[str, Mapping[str, Facts]]
SectionRules = Mapping[str, Mapping[str, list[dict[str, Any]]]]


@dataclass(frozen=True)
class Installed:
    project: Project
    captured: tuple[str, ...]
    columns: Mapping[str, Mapping[str, list[Column]]]
    sources_read: Mapping[str, list[str]]  # The captured sources behind each context and action.
    tables_read: Mapping[str, list[Table]]  # By each action, as the project names them.
    source_plans: Mapping[str, SourcePlan]
    warnings: tuple[Problem, ...]


def install_project(scope: Scope, limits: Limits) -> Installed:
    """Works in the caller's transaction. Raises InvalidProject with every mistake found."""
    project, problems = scope.project, scope.problems
    owners: list[Context | Action] = [*project.contexts.values(), *project.actions.values()]
    if any(param.type == "vector" for owner in owners for param in owner.params.values()):
        scope.store.execute("CREATE EXTENSION IF NOT EXISTS vector")
    for state in project.state.values():
        install_state(scope, state)
    for statement in project.functions:
        _check_mirrors_unwritten(scope, statement)
        run_statement(scope, statement)
    if project.views or scope.store.execute("SELECT FROM pg_namespace WHERE nspname = 'views'").rowcount:
        from onemoment.views.install import install_views  # Its SQL parser is slow to import.

        scope.view_reads = install_views(scope.store, project, problems, scope.resolve)
    install_search(scope.store, project, problems, scope.resolve)
    use_time_zone(scope)

    facts = {name: contexts.analyse_context(scope, context) for name, context in project.contexts.items()}
    analysed = {
        name: analyse_action(scope, action, {s: f for c in action.contexts for s, f in facts[c].items()})
        for name, action in project.actions.items()
    }
    specs = {owner.name: params.specs_of(scope, owner) for owner in owners}
    _try_sources(scope, list(analysed.values()))
    problems.raise_errors()

    rules: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for found in analysed.values():
        for context in found.action.contexts:
            for section in found.rules.keys() & facts[context].keys():
                rules[context][section].append(found.rules[section])
    declared = {name: scope.needs(sections.values()) for name, sections in facts.items()}
    declared |= {name: actions.declaration(scope, found, limits) for name, found in analysed.items()}
    plans = {
        name: source_plans.plan_for(
            scope, found, {s: r for c in found.action.contexts for s, r in rules[c].items()}
        )
        for name, found in analysed.items()
        if found.source_name
    }
    functions = [
        _declared_function(project, declared, specs, limits),
        *_functions(scope, facts, rules, analysed, specs),
    ]
    problems.raise_errors()
    for function in functions:
        scope.store.execute(function.encode())
    for found in analysed.values():
        note_guard_versions(scope, found)
    _finish(scope, limits)
    return Installed(
        project=project,
        captured=tuple(scope.captured),
        columns={c: {s: rows.shown(f.columns) for s, f in sections.items()} for c, sections in facts.items()},
        sources_read={name: found["captured"] for name, found in declared.items()},
        tables_read={name: scope.tables_read(list(found.facts.values())) for name, found in analysed.items()},
        source_plans=plans,
        warnings=tuple(dict.fromkeys(problems)),
    )


def _check_mirrors_unwritten(scope: Scope, functions: Statement) -> None:
    for source, table in sorted(tables_written(functions.sql)):
        if source in scope.captured:
            message = (
                f"This runs in the store, so it would change the mirror {source}.{table} and not the source."
            )
            hint = f'Use a "-- write:" block, or define the function at the source and call {source}.NAME().'
            scope.problems.add(functions.place, "mirror_written", message, hint)


def _try_sources(scope: Scope, analysed: list[AnalysedAction]) -> None:
    for name in sorted({found.source_name for found in analysed if found.source_name}):
        try:
            connection = psycopg.connect(scope.project.sources[name].url, connect_timeout=5, autocommit=True)
        except psycopg.Error:
            if not scope.project.sources[name].url.startswith("mysql"):
                continue  # An outage must not keep the service from starting; `validate` reports it.
            message = f'An action writes to "{name}", and only PostgreSQL sources can be written to.'
            scope.problems.add(
                scope.project.sources[name].place, "source_not_writable", message, "Write to state."
            )
            continue
        with connection:
            for found in analysed:
                if found.source_name == name:
                    source_plans.try_at_source(scope, found, connection)


def _declared_function(
    project: Project,
    declared: Mapping[str, Any],
    specs: Mapping[str, Mapping[str, params.Spec]],
    limits: Limits,
) -> str:
    whole = {
        "actions": list(project.actions),
        "catch_up_timeout_s": limits.catch_up_timeout_ms / 1000,
        "params": {name: spec for owned in specs.values() for name, spec in owned.items()},
    }
    branches = {"": f"IF _kind = 'project' THEN RETURN {rows.json_constant(whole)}; END IF;"}
    for name, value in declared.items():
        kind = "context" if name in project.contexts else "action"
        branches[name] = f"IF _kind = '{kind}' THEN RETURN {rows.json_constant(value)}; END IF;"
    hints = [quote_text(suggest("", known)) for known in (project.contexts, project.actions)]
    unknown = (
        """onemoment.fail(404, 'unknown_' || _kind, format('There is no %s "%s".', _kind, left(_name, 60)),"""
        f" CASE _kind WHEN 'context' THEN {hints[0]} ELSE {hints[1]} END)"
    )
    return plpgsql.dispatcher("declared(_kind text, _name text) RETURNS jsonb", "STABLE", branches, unknown)


def _functions(
    scope: Scope,
    facts: SectionFacts,
    rules: SectionRules,
    analysed: Mapping[str, AnalysedAction],
    specs: Mapping[str, Mapping[str, params.Spec]],
) -> list[str]:
    of_action = "(_name text, _values jsonb, _view jsonb)"
    return [
        plpgsql.dispatcher(
            "params(_name text, _given jsonb, _bound jsonb) RETURNS jsonb",
            "STABLE",
            {name: params.checking_code(owned) for name, owned in specs.items()},
        ),
        plpgsql.dispatcher(
            "read(_name text, _params jsonb, _clock timestamptz, _vectors jsonb, _served jsonb, _only jsonb)"
            " RETURNS jsonb",
            "STABLE",
            {n: contexts.read_code(scope, c, facts[n], rules[n]) for n, c in scope.project.contexts.items()},
        ),
        plpgsql.dispatcher(
            f"subjects{of_action} RETURNS text[]",
            "STABLE",
            {n: actions.subjects_code(a) for n, a in analysed.items()},
        ),
        plpgsql.dispatcher(
            f"lock_rows{of_action} RETURNS text[]",
            "",
            {n: actions.locks_code(scope, a) for n, a in analysed.items()},
        ),
        plpgsql.dispatcher(
            f"judge{of_action} RETURNS jsonb",
            "STABLE",
            {n: actions.judge_code(scope, a) for n, a in analysed.items()},
        ),
        plpgsql.dispatcher(
            f"write{of_action} RETURNS jsonb",
            "",
            {n: actions.writes_code(scope, a) for n, a in analysed.items()},
        ),
        *map(actions.sql_door, analysed),
    ]


def _finish(scope: Scope, limits: Limits) -> None:
    store = scope.store
    doors = store.execute(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'onemoment_actions'::regnamespace"
    )
    for (name,) in doors.fetchall():
        if name not in scope.project.actions:
            store.execute(f"DROP FUNCTION {quote_name('onemoment_actions', name)}".encode())
    store.execute(f"ALTER FUNCTION onemoment.act SET lock_timeout = {limits.lock_timeout_ms:d}".encode())
    store.execute(
        "REVOKE EXECUTE ON ALL ROUTINES"
        " IN SCHEMA onemoment, onemoment_project, onemoment_actions, state FROM PUBLIC"
    )
    store.execute("GRANT USAGE ON SCHEMA onemoment, onemoment_actions TO PUBLIC")
    store.execute("SELECT onemoment.grant_analysts()")
