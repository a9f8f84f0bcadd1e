"""JSON that keeps every digit: fractions are read as Decimal and written back as numbers."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

_decoder = msgspec.json.Decoder(float_hook=Decimal)
_encoder = msgspec.json.Encoder(decimal_format="number")
_sorting_encoder = msgspec.json.Encoder(decimal_format="number", order="sorted")


def loads(text: bytes | str) -> Any:
    """Raises ValueError for anything but JSON."""
    try:
        return _decoder.decode(text)
    except (msgspec.DecodeError, RecursionError, ArithmeticError) as error:
        raise ValueError(str(error)) from error


def dumps(value: object) -> str:
    return _encoder.encode(value).decode()


def canonical(value: object) -> str:
    """The same text for the same value, whatever the order of its keys."""
    return _sorting_encoder.encode(value).decode()


def all_finite(value: object) -> bool:
    """JSON has no NaN or infinity. The encoder would write null, which the store reads as "not given"."""
    if isinstance(value, Decimal):
        return value.is_finite()
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Mapping):
        return all(map(all_finite, value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(all_finite, value))
    return True
