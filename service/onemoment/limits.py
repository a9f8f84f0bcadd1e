"""Bounds on the core's waits. Each is set by ONEMOMENT_<NAME> in the environment."""

import os
from dataclasses import dataclass, fields
from typing import Self

from onemoment.errors import OnemomentError


@dataclass(frozen=True)
class Limits:
    catch_up_timeout_ms: int = 5_000
    lock_timeout_ms: int = 5_000
    statement_timeout_ms: int = 15_000
    source_write_timeout_ms: int = 10_000
    pool_timeout_ms: int = 30_000
    pool_size: int = 8

    @classmethod
    def from_environment(cls) -> Self:
        given = {}
        for limit in fields(cls):
            variable = f"ONEMOMENT_{limit.name.upper()}"
            if text := os.environ.get(variable, "").strip():
                if not (text.isdecimal() and 0 < int(text) < 2**31):
                    message = f'{variable} is "{text}".'
                    raise OnemomentError("bad_setting", message, "Set it to a whole number above zero.")
                given[limit.name] = int(text)
        return cls(**given)
