"""The names and SQL fragments that storing, folding and reading a view all share."""

from collections.abc import Iterable
from pathlib import Path

from onemoment.project.sql_text import quote_text
from onemoment.store.templates import Templates, part
from onemoment.store.watches import watch_name
from onemoment.views import clauses
from onemoment.views.plan import CLOCK, ROW, SCHEMA, Argument, Plan

SQL = Templates(Path(__file__).with_name("view.sql"))


def listed(*items: str | Iterable[str]) -> str:
    return ", ".join(each for item in items for each in ([item] if isinstance(item, str) else item))


def group_by(*items: str | Iterable[str]) -> str:
    return f"GROUP BY {listed(*items)}" if listed(*items) else ""


class Layout:
    def __init__(self, name: str, plan: Plan) -> None:
        self.name = name
        self.plan = plan
        self.watch = watch_name(SCHEMA, name)
        self.changes = self.part("changes")
        self.totals = self.part("totals")
        self.groups = list(plan.groups)
        # Those whose every value is kept with its count, as a minimum cannot be undone without them.
        self.valued = [a for a in plan.arguments if a.measures - {"count", "sum"}]
        self.forms = {f"form_{a.name}": form for a in plan.arguments if (form := _form(a))}
        self.additive = {"n": "sign::bigint"} | {
            f"{measure}_{argument.name}": _signed(measure, argument)
            for argument in plan.arguments
            for measure in ("count", "sum")
            if measure in argument.measures
        }

    def part(self, name: str) -> str:
        return part(SCHEMA, self.name, name)

    def values(self, argument: Argument | None = None) -> dict[str, str]:
        """What the templates call things."""
        shared = {
            "name": quote_text(self.name),
            "watch": quote_text(self.watch),
            "changes": self.changes,
            "totals": self.totals,
            "key": listed(self.groups, "bucket"),
            "totals_key": listed(self.groups, "bucket", self.forms),
        }
        if argument is None:
            return shared
        return shared | {
            "a": argument.name,
            "type": argument.type,
            "parts": self.part(f"{argument.name}_parts"),
            "tallies": self.part(f"{argument.name}_tallies"),
        }

    def bucket(self, time: str) -> str:
        window = self.plan.window
        assert window is not None
        origin = f"{window.type} '0001-01-01 00:00:00+00'"
        return f"date_bin(interval '{window.bucket_s} seconds', ({time})::{window.type}, {origin})"

    def rows(self, source: str, sign: int, condition: str = "true") -> str:
        """Rows of the table, or of a trigger's transition table, in the shape of `changes`."""
        plan = self.plan
        columns = listed(
            (f"{sql} AS {name}" for name, sql in plan.groups.items()),
            f"{self.bucket(plan.window.time) if plan.window else 0} AS bucket",
            (f"{argument.sql} AS {argument.name}" for argument in plan.arguments),
            f"{sign} AS sign",
        )
        return f"SELECT {columns} FROM {source} {ROW} WHERE {plan.filter} AND {condition}"

    def signed(self) -> str:
        """A row of `changes` as the forms and measures of `totals`."""
        return listed(f"{sql} AS {name}" for name, sql in (self.forms | self.additive).items())


def at_clock(sql: str, clock: str) -> str:
    return clauses.replace(sql, CLOCK, f"({clock})")


def extremes(argument: Argument) -> list[str]:
    return [measure for measure in ("min", "max") if measure in argument.measures]


def _form(argument: Argument) -> str | None:
    """Sums are kept apart by scale, and from NaN and the infinities, since none of those can be subtracted.

    When the last 1.25 or NaN goes its total goes too, and the sum prints just as the plain query's does.
    """
    if "sum" not in argument.measures:
        return None
    a = argument.name
    return {
        "numeric": f"coalesce(scale({a})::text, {a}::text)",
        "interval": f"CASE WHEN NOT isfinite({a}) THEN {a} > interval '0' END",
    }.get(argument.type)


def _signed(measure: str, argument: Argument) -> str:
    a = argument.name
    if measure == "count":
        return f"(num_nonnulls({a}) * sign)::bigint"
    if argument.type == "interval":
        return f"CASE WHEN sign < 0 AND isfinite({a}) THEN -{a} ELSE {a} END"
    return f"CASE WHEN sign < 0 AND scale({a}::numeric) IS NOT NULL THEN -{a}::numeric ELSE {a}::numeric END"
