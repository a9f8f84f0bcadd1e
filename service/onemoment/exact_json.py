"""JSON that keeps every digit: fractions are read as Decimal and written back as numbers."""

from decimal import Decimal
from typing import Any

import msgspec

_decoder = msgspec.json.Decoder(float_hook=Decimal)
_encoder = msgspec.json.Encoder(decimal_format="number")


def loads(text: bytes | str) -> Any:
    return _decoder.decode(text)


def dumps(value: object) -> bytes:
    return _encoder.encode(value)
