"""Finds the rows that an action rests on, by following the equalities in its SQL from its parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onemoment.compiler.names import qualified_names
from onemoment.project import sql_text
from onemoment.project.sql_text import Token
from onemoment.race.changes import as_text
from onemoment.race.tables import Row, Table

Field = tuple[Table, str]

_VALUES_MAX = 20


@dataclass
class Related:
    rows: list[Row] = field(default_factory=list)
    links: dict[str, list[str]] = field(
        default_factory=dict
    )  # Column -> the values that tie a row to the action.
    constants: dict[str, list[str]] = field(
        default_factory=dict
    )  # Column -> the texts that it is compared with.


@dataclass(frozen=True)
class Subject:
    """Where a state table names one of the action's subjects."""

    table: Table
    column: str
    placeholder: str
    constants: Mapping[str, str]  # The kind, for a table that holds several kinds.


def find_related(
    tables: Sequence[Table],
    statements: Sequence[str],
    values: Mapping[str, Any],
    rows_per_link: int,
    subjects: Sequence[Subject] = (),
) -> dict[Table, Related]:
    related = {table: Related() for table in tables}
    joins: list[tuple[Field, Field]] = []

    def link(table: Table, column: str, value: Any) -> None:
        texts = [
            as_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None
        ]
        found = related[table]
        if new := [text for text in dict.fromkeys(texts) if text not in found.links.get(column, ())][
            :_VALUES_MAX
        ]:
            found.links.setdefault(column, []).extend(new)
            rows = table.rows(rows_per_link + len(found.rows), column, new)
            found.rows += [row for row in rows if row not in found.rows][:rows_per_link]

    for sql in statements:
        statement = _Statement(sql, tables)
        joins += statement.joins()
        for (table, column), token in statement.comparisons():
            if token.kind == "placeholder":
                link(table, column, values.get(token.text[1:]))
            elif token.text.startswith("'"):
                related[table].constants.setdefault(column, []).append(token.text[1:-1].replace("''", "'"))
    for subject in subjects:
        link(subject.table, subject.column, values.get(subject.placeholder))
        for column, text in subject.constants.items():
            related[subject.table].constants.setdefault(column, []).append(text)
    for _ in range(2):  # Two joins away is still near; further is most of the database.
        for pair in joins:
            for (origin, left), (table, right) in (pair, pair[::-1]):
                if related[origin].rows:
                    link(table, right, [row[left] for row in related[origin].rows])

    # A table behind a view or a function is in no statement, so its columns' names must do.
    known = {name.rpartition(".")[2]: value for name, value in values.items()}
    for table, found in related.items():
        if not found.links:
            for column in table.columns:
                if column in known and (column.endswith("_id") or table.columns[column].refers):
                    link(table, column, known[column])
        if not found.links:
            found.rows = table.rows(rows_per_link)
    return related


class _Statement:
    def __init__(self, sql: str, tables: Sequence[Table]) -> None:
        self._tokens = found = sql_text.tokens(sql)
        self._tables: list[tuple[str | None, Table]] = []  # Under each name that it could go by.
        for at, owner, name in qualified_names(found):
            for table in tables:
                if (table.owner, table.name) == (owner, name):
                    alias = [token.name for token in found[at + 3 : at + 5] if not token.is_keyword("as")][:1]
                    self._tables += [(known_as, table) for known_as in (name, *alias)]

    def comparisons(self) -> Iterator[tuple[Field, Token]]:
        """Each `column = x`, `x = column`, `column = ANY (x)` and `column IN (x, y)`."""
        for at, token in self._outside_assignments():
            if not (token.text == "=" or token.is_keyword("in")):
                continue
            for column in self._ending_at(at - 1):
                yield from ((column, operand) for operand in self._operands(at + 1))
            yield from ((column, self._tokens[at - 1]) for column in self._starting_at(at + 1))

    def joins(self) -> Iterator[tuple[Field, Field]]:
        for at, token in self._outside_assignments():
            if token.text == "=":
                yield from (
                    (a, b) for a in self._ending_at(at - 1) for b in self._starting_at(at + 1) if a != b
                )
            elif token.is_keyword("using"):
                for operand in self._operands(at + 1):
                    fields = self._fields(None, operand.name)
                    yield from ((a, b) for a in fields for b in fields if a != b)

    def _outside_assignments(self) -> Iterator[tuple[int, Token]]:
        is_assigning = False
        for at, token in enumerate(self._tokens):
            if token.is_keyword("set") or (not token.depth and token.is_keyword("from", "where")):
                is_assigning = token.is_keyword("set")
            if at and not is_assigning:
                yield at, token

    def _operands(self, at: int) -> list[Token]:
        rest = self._tokens[at:]
        rest = rest[1:] if rest and rest[0].is_keyword("any") else rest
        if not rest or rest[0].text != "(":
            return rest[:1]
        end = next((n for n, token in enumerate(rest) if n and token.depth == rest[0].depth), 0)
        return [] if any(token.is_keyword("select") for token in rest[:end]) else rest[1:end]

    def _ending_at(self, at: int) -> list[Field]:
        is_qualified = at > 1 and self._tokens[at - 1].text == "."
        return self._fields(self._tokens[at - 2].name if is_qualified else None, self._tokens[at].name)

    def _starting_at(self, at: int) -> list[Field]:
        found = self._tokens[at : at + 3]
        return self._ending_at(at + 2 * (len(found) == 3 and found[1].text == ".")) if found else []

    def _fields(self, alias: str | None, column: str | None) -> list[Field]:
        named = dict.fromkeys(table for known_as, table in self._tables if alias in (None, known_as))
        return [(table, column) for table in named if column and column in table.columns]
