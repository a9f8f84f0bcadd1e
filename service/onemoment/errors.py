"""The one shape of an error at every door. A refusal is not an error: it is an action's result."""

import difflib
from collections.abc import Iterable


class OnemomentError(Exception):
    """A mistake or an outage, with a stable code, its cause and what to do next."""

    def __init__(self, code: str, message: str, hint: str = "", *, status: int = 422) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.status = status  # The HTTP status that fits; other doors ignore it.

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" + (f"\nhint: {self.hint}" if self.hint else "")


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint for a name that does not exist."""
    names = list(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "None is declared."
