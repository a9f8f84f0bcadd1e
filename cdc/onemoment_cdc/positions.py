"""A position is a 64-bit integer in code, and a pg_lsn in the store."""

import re

from onemoment_cdc.errors import CaptureError

_POSITION = re.compile(r"([0-9A-Fa-f]{1,8})/([0-9A-Fa-f]{1,8})")


def parse_position(text: str) -> int:
    if not (match := _POSITION.fullmatch(text)):
        raise CaptureError(
            "invalid_position", f"{text[:40]!r} is not a position.", "A position looks like 0/16B3748."
        )
    return int(match[1], 16) << 32 | int(match[2], 16)


def format_position(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"
