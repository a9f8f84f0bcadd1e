"""Turns numbers into unit vectors in pgvector's text form."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from onemoment.search.models import TextRejected

DIMENSIONS_MAX = 16_000  # pgvector's limit.
TEXT_CHARACTERS_MAX = 8_000  # The rest of a longer text is not embedded.


def unit_vector(numbers: Any) -> str | None:
    """None for a vector with no direction: empty, all zeros, or with a NaN, an infinity or a null."""
    try:
        vector = np.asarray(numbers, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TextRejected("A vector is not a list of numbers.") from error
    if vector.ndim > 1 or vector.size > DIMENSIONS_MAX:
        raise TextRejected(f"A vector is not a flat list of at most {DIMENSIONS_MAX:,} numbers.")
    if vector.ndim == 0 or not np.isfinite(vector).all() or not vector.any():
        return None
    vector = vector / np.abs(vector).max()  # So that squaring cannot overflow.
    return msgspec.json.encode((vector / np.linalg.norm(vector)).round(8).tolist()).decode()


def dimensions_of(vector: str) -> int:
    return vector.count(",") + 1


class HeldVectors:
    """Stands in for a model where the source's rows hold their own vectors."""

    def embed(self, texts: Sequence[str]) -> list[str | None]:
        listed = (text.strip("[]{} ").lower().replace("null", "nan") for text in texts)
        return [unit_vector(numbers.split(",")) if numbers else None for numbers in listed]
