"""`onemoment race`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onemoment.errors import OnemomentError

if TYPE_CHECKING:
    from onemoment.race.scratch import Scratch


def register(app: typer.Typer) -> None:
    app.command()(race)


def race(
    action: Annotated[str, typer.Argument(help="The action to race.")],
    params: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...",
            help="Parameters of the action and its contexts, with which it commits.",
        ),
    ] = None,
    project: Annotated[Path, typer.Option(help="The project's folder.")] = Path(),
    load: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE=FILE", help="Make that source from a SQL file, on a throwaway server."),
    ] = None,
    changes: Annotated[Path | None, typer.Option(help="A SQL file of your own labelled changes.")] = None,
    rows: Annotated[
        int,
        typer.Option(min=0, max=100, help="Rows to change for each link to a table. 0 derives no change."),
    ] = 2,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="A scratch database for the store.")
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Keep the store in the source's database.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Change the data between a read and an action, and report which changes get through.

    Runs only on throwaway databases, or on ones marked as scratch. Exits with 1 if a label is contradicted.
    """
    import asyncio
    import contextlib
    import signal

    from onemoment.project.load import read_project
    from onemoment.project.problems import Problems
    from onemoment.race import report
    from onemoment.race.changes import read_changes
    from onemoment.race.run import Plan, run_races
    from onemoment.race.scratch import scratch_for

    problems = Problems()
    declared = read_project(project, problems)
    Problems(problem for problem in problems if problem.code != "missing_variable").raise_errors()
    given: dict[str, Any] = dict(_pair(text, "account_id=7") for text in params or ())
    plan = Plan(action, given, read_changes(changes, declared) if changes else [], rows)
    plan.check(declared)
    loads: dict[str, list[Path]] = {}
    for source, file in (_pair(text, "--load bank=schema.sql") for text in load or ()):
        loads.setdefault(source, []).append(Path(file))

    with contextlib.ExitStack() as stack:
        # Told to stop, it cleans up as for Ctrl-C, which a shell's background job would otherwise ignore.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        former = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        stack.callback(signal.signal, signal.SIGTERM, former)
        scratch = stack.enter_context(scratch_for(declared, loads, store, in_place))
        stack.callback(_detach, scratch, [name for name in declared.sources if name not in loads])
        results = asyncio.run(run_races(scratch, plan))
    typer.echo(report.as_json(results) if json else report.as_text(results))
    if any(result.is_wrong for result in results):
        raise typer.Exit(1)


def _pair(text: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise OnemomentError("bad_option", f'"{text[:60]}" has no name, or no "=".', f"Write it as {example}")
    return name, value


def _detach(scratch: "Scratch", names: list[str]) -> None:
    """A slot left behind by a store that is gone would keep the source's WAL for ever."""
    import psycopg

    from onemoment.runtime.sources import spec_of
    from onemoment_cdc import CaptureError, maintenance

    with psycopg.connect(scratch.store_url, autocommit=True) as store:
        if store.execute("SELECT to_regclass('onemoment.watermarks')").fetchone() == (None,):
            return
        captured = {name for (name,) in store.execute("SELECT source FROM onemoment.watermarks")}
    for name in captured.intersection(names):
        try:
            maintenance.detach(spec_of(scratch.project.sources[name]), scratch.store_url)
        except CaptureError as error:
            typer.echo(f'Could not drop the replication slot at source "{name}": {error}', err=True)
