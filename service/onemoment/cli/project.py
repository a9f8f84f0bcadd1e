"""Commands that start a project, check it, and set its actions' modes."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from onemoment.data_files import data_folder
from onemoment.errors import OnemomentError, suggest

Folder = Annotated[Path, typer.Argument(help="The project's folder.")]


def register(app: typer.Typer) -> None:
    app.command()(init)
    app.command()(validate)
    app.command("pause", help="Refuse every attempt at an action.")(_mode_command("paused"))
    app.command("shadow", help="Judge and record an action's attempts, and write nothing.")(
        _mode_command("shadow")
    )
    app.command("resume", help="Let a paused or shadowed action write again.")(_mode_command("live"))


def init(
    folder: Folder = Path(),
    example: Annotated[str, typer.Option(help="The example to start from.")] = "starter",
) -> None:
    """Start a project from an example. Never overwrites a file."""
    examples = {path.parent.name: path.parent for path in data_folder("examples").glob("*/onemoment.toml")}
    if example not in examples:
        raise OnemomentError(
            "unknown_example", f'There is no example "{example}".', suggest(example, sorted(examples))
        )
    files = [path for path in examples[example].rglob("*") if path.suffix in (".toml", ".sql", ".md", ".py")]
    copies = {path: folder / path.relative_to(examples[example]) for path in sorted(files)}
    if taken := [str(copy) for copy in copies.values() if copy.exists()]:
        raise OnemomentError("file_exists", f"Already there: {', '.join(taken)}.", "Choose a new folder.")
    try:
        for original, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    except OSError as error:
        raise OnemomentError(
            "cannot_write", f"Cannot write to {folder}: {error}.", "Choose another folder."
        ) from error
    typer.echo(
        f"Wrote {len(copies)} files. Edit {folder / 'onemoment.toml'}, then run: onemoment validate {folder}"
    )


def validate(folder: Folder = Path()) -> None:
    """Report every mistake in a project, with its file, line and fix. Changes no source and no store."""
    from onemoment.limits import Limits
    from onemoment.project.load import read_project
    from onemoment.project.problems import Problems
    from onemoment.runtime.setup import set_up
    from onemoment.runtime.store_location import store_url_for
    from onemoment.schemas.tools import tools_of

    problems = Problems()
    project = read_project(folder, problems)
    if not all(source.url for source in project.sources.values()):
        problems.raise_errors()
    with store_url_for(folder) as store_url:
        installed = set_up(project, store_url, Limits.from_environment(), trial=problems)
    tools_of(project)
    for warning in installed.warnings:
        typer.echo(warning)
    typer.echo(f"Valid: {len(project.contexts)} context(s), {len(project.actions)} action(s).")


def _mode_command(mode: str) -> Callable[[str, Path], None]:
    def command(
        action: str, project: Annotated[Path, typer.Option(help="The project's folder.")] = Path()
    ) -> None:
        import asyncio
        import getpass

        from onemoment.core.core import set_mode
        from onemoment.limits import Limits
        from onemoment.project.load import read_project
        from onemoment.project.problems import Problems
        from onemoment.runtime.store_location import store_url_for
        from onemoment.store.pools import Store
        from onemoment.store.schema import migrate

        async def apply(store_url: str) -> None:
            async with Store(store_url, Limits()) as store:
                await set_mode(store, declared, action, mode, getpass.getuser())

        # In an emergency, a missing source URL must not stand in the way.
        declared = read_project(project, Problems())
        with store_url_for(project) as store_url:
            migrate(store_url)
            asyncio.run(apply(store_url))
        typer.echo(f"{action} is now {mode}.")

    return command
