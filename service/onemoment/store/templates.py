"""Fills in the SQL templates from which views and search indexes are generated."""

import hashlib
import re
from pathlib import Path

from onemoment.project.sql_text import quote_name, quote_text

_NAME_BYTES_MAX = 40  # Leaves room for a suffix within PostgreSQL's 63.


class Templates:
    """The `-- template: NAME` blocks of one file.

    `{name}` takes SQL that is already quoted. Text between `$body$` marks becomes a string constant
    after it is filled in, so that no value can end a function's body.
    """

    def __init__(self, path: Path) -> None:
        _, *parts = re.split(r"^-- template: (\w+)\n", path.read_text(), flags=re.MULTILINE)
        self._blocks = dict(zip(parts[::2], parts[1::2], strict=True))

    def fill(self, template: str, /, **values: object) -> str:
        pieces = [piece.format(**values) for piece in self._blocks[template].strip().split("$body$")]
        return "".join(quote_text(piece) if n % 2 else piece for n, piece in enumerate(pieces)) + "\n"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def part_name(owner: str, part: str) -> str:
    """The unquoted name of one of the objects that make up a view or a search index."""
    if len(owner.encode()) > _NAME_BYTES_MAX or "__" in owner or owner.endswith("_"):
        owner = re.sub(r"\W|_", "", owner, flags=re.ASCII)[:24] + "_" + digest(owner)
    return f"{owner}__{part}"


def part(schema: str, owner: str, name: str) -> str:
    return quote_name(schema, part_name(owner, name))
