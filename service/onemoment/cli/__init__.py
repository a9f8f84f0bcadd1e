"""The `onemoment` command. Each module here adds its commands through `register`."""

import importlib
import pkgutil
import sys

import typer

from onemoment.errors import OnemomentError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Decision contexts from one snapshot, and actions that commit only if their facts still hold.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # Tracebacks with locals would print URLs and keys.
    )
    for found in pkgutil.iter_modules(__path__):
        if register := getattr(importlib.import_module(f"{__name__}.{found.name}"), "register", None):
            register(app)
    return app


def main() -> None:
    import psycopg

    try:
        build_app()()
    except OnemomentError as error:
        sys.exit(str(error))
    except psycopg.OperationalError as error:
        sys.exit(
            f"database_unreachable: {error}\nhint: Check that the server runs and that its URL is right."
        )
