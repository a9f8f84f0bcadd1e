"""JSON that keeps every digit: fractions are read as Decimal and written back as numbers."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

DEPTH_MAX = 32
DIGITS_MAX = 300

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


def flaw_in(value: object, depth: int = 0) -> str | None:
    """What would keep this value from crossing JSON into PostgreSQL or a model's API, if anything."""
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        if depth >= DEPTH_MAX:
            return f"more than {DEPTH_MAX} levels of nesting"
        inside = value.values() if isinstance(value, Mapping) else value
        return next(filter(None, (flaw_in(each, depth + 1) for each in inside)), None)
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value)) if isinstance(value, float) else Decimal(value)
        if not number.is_finite():  # The encoder would write null, which the store reads as "not given".
            return "a number that is NaN or infinite"
        if number.adjusted() >= DIGITS_MAX or -int(number.as_tuple().exponent) > DIGITS_MAX:
            return f"a number with more than {DIGITS_MAX} digits on one side of its point"
    return None
