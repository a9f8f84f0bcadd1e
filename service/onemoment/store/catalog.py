"""What PostgreSQL says about a statement's result."""

from typing import NamedTuple


class Column(NamedTuple):
    name: str
    type: str  # As format_type gives it, such as "bigint" or "text[]". A domain shows as its base type.
