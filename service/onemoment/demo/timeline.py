"""Prints the story. It is ASCII, and colour adds nothing that the words do not say."""

import asyncio
import textwrap
from collections.abc import Sequence
from decimal import Decimal

from rich.console import Console
from rich.text import Text

_WIDTH_MAX = 100
_BEAT_S = 0.3
_ACTORS = {"agent": "cyan", "bank": "yellow"}
_GUTTER = 16


def money(amount: str | int | Decimal) -> str:
    return f"{Decimal(amount):,.2f}"


def counted(count: str | int, noun: str) -> str:
    return f"{int(count) or 'no'} {noun}{'' if int(count) == 1 else 's'}"


class Timeline:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)

    def heading(self, text: str) -> None:
        self._console.print(Text(f"\n{text}\n", "bold"))

    def say(self, text: str, style: str = "") -> None:
        self._hang(Text(), text, style)

    def verbatim(self, *lines: str) -> None:
        """Never wrapped, so that it can be copied."""
        for line in lines:
            self._console.print(Text(f"  {line}".rstrip()))

    async def event(self, second: int, actor: str, text: str) -> None:
        if self._console.is_terminal:  # Someone is watching.
            await asyncio.sleep(_BEAT_S)
        self._hang(Text.assemble((f"  t={second:<5}", "dim"), (f"{actor:<7}", _ACTORS[actor])), text)

    def detail(self, label: str, text: str) -> None:
        self._hang(Text(f"{'':{_GUTTER}}  {label:<10}", "dim"), text)

    def outcome(self, word: str, text: str, *, is_safe: bool) -> None:
        self._console.print()
        self._hang(Text(f"  {word:<{_GUTTER - 2}}", "bold green" if is_safe else "bold red"), text, "bold")

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        for row in (header, *rows):
            line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            self._console.print(Text(f"  {line}".rstrip(), "dim" if row is header else ""))

    def _hang(self, lead: Text, text: str, style: str = "") -> None:
        width = max(min(self._console.width, _WIDTH_MAX) - len(lead), 20)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        self._console.print(Text.assemble(lead, (f"\n{'':{len(lead)}}".join(lines), style)))
