"""Rewrites aggregate calls in terms of measures that can be added to and taken from."""

from collections.abc import Callable

from onemoment.project.sql_text import tokens
from onemoment.views import clauses
from onemoment.views.plan import Argument, Measure, NotMaintainable

AGGREGATES = ("count", "sum", "avg", "min", "max")
_SUM_TYPES = {
    "smallint": "bigint",
    "integer": "bigint",
    "bigint": "numeric",
    "numeric": "numeric",
    "interval": "interval",
}


class Aggregates:
    def __init__(self, type_of: Callable[[str], str]) -> None:
        self.arguments: dict[str, Argument] = {}
        self._type_of = type_of

    def rewrite(self, sql: str) -> str:
        """The expression with each aggregate call replaced, noting the measures that it needs."""
        found = tokens(sql)
        for n, token in enumerate(found[:-1]):
            qualified = n > 0 and found[n - 1].text == "."
            if not token.is_keyword(*AGGREGATES) or found[n + 1].text != "(" or qualified:
                continue
            end = clauses.closing(found, n + 1)
            distinct = found[n + 2].is_keyword("distinct")
            argument = sql[found[n + 1 + distinct].end : found[end].start].strip()
            if end + 1 < len(found) and found[end + 1].is_keyword("filter"):
                where, end = found[end + 3], clauses.closing(found, end + 2)
                condition = sql[where.end : found[end].start]
                argument = f"CASE WHEN{condition} THEN {1 if argument == '*' else argument} END"
            call = self._call(token.text.lower(), argument, distinct)
            return f"{sql[: token.start]}({call}){self.rewrite(sql[found[end].end :])}"
        return sql

    def _call(self, function: str, sql: str, distinct: bool) -> str:
        if sql == "*":
            return "n"
        if function == "count" and not distinct:  # Only whether it is null need be kept.
            return f"count_{self._argument(f'nullif(num_nonnulls({sql}), 0)', 'count').name}"
        if function in ("sum", "avg"):
            return self._summed(function, sql, distinct)
        measure: Measure = "distinct" if function == "count" else "min" if function == "min" else "max"
        argument = self._argument(sql, measure)
        if argument.type == "record" or argument.type.endswith("[]"):
            raise NotMaintainable(f"it takes {function}() of rows or arrays", "Use a single value.")
        return f"{measure}_{argument.name}"

    def _summed(self, function: str, sql: str, distinct: bool) -> str:
        if distinct:
            raise NotMaintainable(f"it has {function}(DISTINCT ...)", "Only count takes DISTINCT in a view.")
        argument = self._argument(sql, "sum", "count")
        if argument.type not in _SUM_TYPES:
            reason = f"{function}() of {argument.type} cannot be added to and taken from exactly"
            raise NotMaintainable(reason, f"Write {function}(value::numeric).")
        count, total = f"count_{argument.name}", f"sum_{argument.name}"
        value = f"{total} / {count}" if function == "avg" else f"{total}::{_SUM_TYPES[argument.type]}"
        return f"CASE WHEN {count} > 0 THEN {value} END"

    def _argument(self, sql: str, *measures: Measure) -> Argument:
        if sql not in self.arguments:
            self.arguments[sql] = Argument(f"a{len(self.arguments) + 1}", sql, self._type_of(sql))
        self.arguments[sql].measures.update(measures)
        return self.arguments[sql]
