"""Commands that look after a project's sources and their mirrors."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onemoment.errors import OnemomentError, suggest

if TYPE_CHECKING:
    from onemoment_cdc import SourceSpec

Folder = Annotated[Path, typer.Option("--project", help="The project's folder.")]
Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SOURCE[.TABLE]]...", help="Sources or mirrors. All of them if none is given."),
]


def register(app: typer.Typer) -> None:
    for command in (doctor, resync, verify, detach):
        app.command()(command)


def doctor(folder: Folder = Path()) -> None:
    """Check each source's settings, privileges and tables, and print the SQL that fixes them."""
    from onemoment_cdc.maintenance import diagnose

    failed = False
    with _chosen(folder, None) as (store_url, chosen):
        for spec, _ in chosen:
            diagnosis = diagnose(spec, store_url)
            failed |= bool(diagnosis.problems)
            typer.echo(f"{spec.name}: {len(diagnosis.problems) or 'no'} problem(s).")
            for problem in diagnosis.problems:
                typer.echo(f"  {problem.code}: {str(problem).removesuffix(problem.fix_sql).rstrip(': ')}")
            for warning in diagnosis.warnings:
                typer.echo(f"  warning, {warning.code}: {warning}")
            if fixes := dict.fromkeys(problem.fix_sql for problem in diagnosis.problems if problem.fix_sql):
                typer.echo(
                    f"\n-- Run at source {spec.name}, as an administrator:\n" + "\n".join(fixes) + "\n"
                )
    raise typer.Exit(int(failed))


def resync(targets: Targets = None, folder: Folder = Path()) -> None:
    """Copy mirrors again, in their tables' present shapes, while reads go on."""
    from onemoment_cdc import maintenance

    with _chosen(folder, targets) as (store_url, chosen):
        for spec, tables in chosen:
            maintenance.resync(spec, store_url, tables)
            typer.echo(f"Copied {', '.join(f'{spec.name}.{table}' for table in tables)}.")


def verify(targets: Targets = None, folder: Folder = Path()) -> None:
    """Compare mirrors with their tables at one position. Exits with 1 if any differs."""
    from onemoment_cdc import verifying

    failed = False
    with _chosen(folder, targets) as (store_url, chosen):
        for spec, tables in chosen:
            position, comparisons = verifying.verify(spec, store_url, tables)
            for found in comparisons:
                mirror = f"{spec.name}.{found.table}"
                failed |= not found.is_equal
                if found.is_equal:
                    typer.echo(f"{mirror}: all {found.rows} rows equal at {position}.")
                elif found.problem:
                    typer.echo(f"{mirror}: not ready. {found.problem}")
                else:
                    keys = f" Keys include {', '.join(found.keys)}." if found.keys else ""
                    typer.echo(
                        f"{mirror}: {found.missing} row(s) missing and {found.extra} extra at {position}."
                        f"{keys} Run: onemoment resync {mirror}"
                    )
    raise typer.Exit(int(failed))


def detach(
    source: Annotated[str, typer.Argument(help="The source's name.")], folder: Folder = Path()
) -> None:
    """Remove our slot and publication from a source, so that it keeps no WAL for us."""
    from onemoment_cdc import maintenance

    with _chosen(folder, [source], whole_sources=True) as (store_url, [(spec, _)]):
        removed = maintenance.detach(spec, store_url)
    typer.echo(f"Removed {', '.join(removed) or 'nothing'}. The mirrors keep their rows but are not served.")
    typer.echo(
        "If actions wrote to this source, it also holds onemoment.applied_actions. Once no store has a "
        "pending action there, remove it with: DROP TABLE onemoment.applied_actions; DROP SCHEMA onemoment;"
    )


@contextlib.contextmanager
def _chosen(
    folder: Path, targets: list[str] | None, *, whole_sources: bool = False
) -> Iterator[tuple[str, list[tuple["SourceSpec", list[str]]]]]:
    """The store's URL, and each captured source that the targets name, with its chosen tables."""
    import psycopg

    from onemoment.project.load import load_project
    from onemoment.runtime.sources import is_in_place, spec_of
    from onemoment.runtime.store_location import store_url_for
    from onemoment.store.schema import migrate
    from onemoment_cdc import CaptureError

    sources = load_project(folder).sources
    known = {name: (name, [table.name for table in source.tables]) for name, source in sources.items()}
    if not whole_sources:
        known |= {f"{name}.{table}": (name, [table]) for name, tables in known.values() for table in tables}
    wanted: dict[str, list[str]] = {}
    for target in targets or sources:
        if target not in known:
            raise OnemomentError(
                "unknown_source", f'The project lists no "{target}".', suggest(target, known)
            )
        name, tables = known[target]
        wanted[name] = list(dict.fromkeys(wanted.get(name, []) + tables))
    with store_url_for(folder) as store_url:
        migrate(store_url)
        for name in list(wanted):
            # A source that is down counts as captured, and the command says that it is down.
            with contextlib.suppress(psycopg.Error), psycopg.connect(store_url) as store:
                if is_in_place(sources[name], store):
                    del wanted[name]
                    typer.echo(f"{name}: in the store's own database, so it has no mirrors.")
        if not wanted:
            raise typer.Exit
        try:
            yield store_url, [(spec_of(sources[name]), tables) for name, tables in wanted.items()]
        except CaptureError as error:
            raise OnemomentError(error.code, error.message, error.hint) from error
