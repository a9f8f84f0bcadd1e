"""A source table as a dialect describes it. The store keeps the shape that each mirror was made from."""

from dataclasses import dataclass, field
from typing import Any, Literal

from onemoment_cdc.errors import CaptureError
from onemoment_cdc.specs import TableSpec


@dataclass(frozen=True)
class ColumnShape:
    name: str
    type: str  # As the store writes it: numeric(12,2), "bank"."status"[].
    source_type: str = ""  # The dialect's own name for it, for its readers.
    expression: str | None = None  # The store computes this column: no row carries it.
    late: bool = False  # Added empty since the last copy, so a change that lacks it means NULL.


@dataclass(frozen=True)
class StoreType:
    """A type that the store must have before the mirror. All but extensions go in the source's schema."""

    kind: Literal["extension", "enum", "composite", "range"]
    name: str
    parts: tuple[str, ...] = ()  # Labels; or `"field" type` for each field; or the one subtype.


@dataclass(frozen=True)
class TableShape:
    spec: TableSpec
    columns: tuple[ColumnShape, ...]  # After the column list.
    key: tuple[str, ...]  # Empty for a table without a key: its changes carry the whole old row.
    types: tuple[StoreType, ...] = ()  # Each after those that it needs.
    marks: dict[str, Any] = field(default_factory=dict)  # The dialect's own JSON, for Dialect.unseen_change.

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def carried(self) -> tuple[ColumnShape, ...]:
        """The columns of a row, in order, whether it comes by copy or by stream."""
        return tuple(column for column in self.columns if column.expression is None)


@dataclass
class Description:
    """Each table that was asked for is in one of the two, under its mirror's name."""

    tables: dict[str, TableShape] = field(default_factory=dict)
    problems: dict[str, list[CaptureError]] = field(default_factory=dict)
