"""Loads the named statements of a .sql file."""

import re
from pathlib import Path


def load_queries(module_file: str) -> dict[str, bytes]:
    """The statements in the .sql file beside that module, each under its `-- name:` line."""
    parts = re.split(rb"(?m)^-- name: (\w+)\n", Path(module_file).with_suffix(".sql").read_bytes())
    return {name.decode(): text.strip() for name, text in zip(parts[1::2], parts[2::2], strict=True)}


def quote(*names: str) -> str:
    """A quoted, possibly qualified name, where no connection is at hand."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
