"""One intent's transaction at a source: marker, locks, second check, writes."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import psycopg

from onemoment import exact_json
from onemoment.compiler.actions import RESULT_ROWS_MAX, missed_message
from onemoment.compiler.source_plans import Query, SourcePlan
from onemoment.core.crash_points import crash_point
from onemoment.limits import Limits
from onemoment.project.sql_text import quote_text
from onemoment.store.pools import Connection

Json = dict[str, Any]
Judge = Callable[[Json, Json], Awaitable[Json | None]]
Onlooker = Callable[[str, list[Any]], Awaitable[Json | None]]  # Runs a query outside the transaction.

MARKER_TABLE = """
CREATE SCHEMA IF NOT EXISTS onemoment;
CREATE TABLE IF NOT EXISTS onemoment.applied_actions (
    id uuid PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    outcome jsonb NOT NULL
)"""
ABANDONED = {
    "refusal": {
        "kind": "unavailable",
        "code": "source_unreachable",
        "message": "The write did not reach the source in time, and now never will. Try again.",
    }
}

# The same output settings as the store's, so that equal values compare equal.
_BEGIN = """
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL TimeZone = {time_zone}; SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = 'postgres';
SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'; SET LOCAL jit = off;
SET LOCAL lock_timeout = {lock_timeout_ms:d}; SET LOCAL statement_timeout = {source_write_timeout_ms:d};
SET LOCAL idle_in_transaction_session_timeout = {source_write_timeout_ms:d};
SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'
"""
_TEXT_TYPES = {psycopg.postgres.types[name].oid for name in ("int8", "numeric")}
_TEXT_ARRAY_TYPES = {psycopg.postgres.types[name].array_oid for name in ("int8", "numeric")}
_VOID = 2278
_TRIES_MAX = 5
_PART = ("sections", "digests", "truncated")


class _Refused(Exception):
    def __init__(self, **marker: Any) -> None:
        self.marker = marker


def settings_sql(limits: Limits, time_zone: str | None) -> bytes:
    """What starts each transaction at a source."""
    return _BEGIN.format(time_zone=quote_text(time_zone or "UTC"), **vars(limits)).encode()


async def claim_and_run(
    connection: Connection, intent_id: str, settings: bytes, work: Callable[[], Awaitable[Json]] | None
) -> Json:
    """The intent's one outcome, durable at the source on return. Safe to repeat and to run twice at once.

    Whoever inserts the marker decides the outcome; all others wait for that and read it.
    With no `work`, an undecided intent is abandoned, so that no slow try can apply it later.
    """
    async with connection.transaction():
        await connection.execute(settings)
        claim = await connection.execute(
            "INSERT INTO onemoment.applied_actions (id, outcome) VALUES (%s, %s) ON CONFLICT DO NOTHING",
            [intent_id, exact_json.dumps(ABANDONED).decode()],
        )
        if not claim.rowcount:
            kept = await connection.execute(
                "SELECT outcome::text FROM onemoment.applied_actions WHERE id = %s", [intent_id]
            )
            marker: Json = exact_json.loads((await kept.fetchall())[0][0])
            return marker
        if work is None:
            return ABANDONED
        try:
            async with connection.transaction():
                marker = await work()
                await connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
        except _Refused as refused:
            marker = refused.marker
        except psycopg.DatabaseError as error:
            if connection.broken or not error.sqlstate:
                raise
            marker = {"error": [error.sqlstate, error.diag.message_primary]}
        await connection.execute(
            "UPDATE onemoment.applied_actions SET outcome = %s WHERE id = %s",
            [exact_json.dumps(marker).decode(), intent_id],
        )
        crash_point("source.before_commit")
    return marker


async def look_on(connection: Connection, settings: bytes, query: str, arguments: list[Any]) -> Json:
    """Read as a source write does, in a transaction apart."""
    async with connection.transaction():
        await connection.execute(settings)
        cursor = await psycopg.AsyncRawCursor(connection).execute(query.encode(), arguments)
        value: Json = exact_json.loads((await cursor.fetchall())[0][0])
    return value


class SourceWork:
    def __init__(
        self, connection: Connection, plan: SourcePlan, intent: Json, judge: Judge, onlooker: Onlooker
    ) -> None:
        self._onlooker = onlooker
        self._connection = connection
        self._plan = plan
        self._intent = intent
        self._judge = judge
        self._values = dict(intent["values"])
        self._view = intent["view"]

    async def run(self) -> Json:
        guards = await self._lock_and_check()
        result = {}
        for write, query in self._plan.writes:
            cursor = await self._execute(query)
            if cursor.rowcount < 1 and not write.optional:
                raise _Refused(error=["OM002", missed_message(write)])
            if cursor.description is not None:
                result[write.name] = _returned_rows(cursor)
        may_be_followed = self._values["conversation"] is not None or self._plan.has_siblings
        return {"result": result, "guards": guards} | (await self._own_changes() if may_be_followed else {})

    async def _own_changes(self) -> Json:
        """{before, after} for the sections that these writes changed, and nobody else did since the check.

        The read after the writes has a newer snapshot than the check. Another's commit in it must not be
        excused as the agent's own, so an onlooker, who cannot see these writes, must still find no change.
        """

        def changed_in(parts: Json) -> set[str]:
            return _differing(parts, self._view, self._with_parts(self._view, parts))

        after = await self._json(self._plan.after)
        if not (own := changed_in(after)):
            return {}
        outside = await self._onlooker(self._plan.after.sql, self._arguments(self._plan.after))
        own = set() if outside is None else own - changed_in(outside)
        views = {"before": self._view, "after": self._with_parts(self._view, after)}
        return {
            when: {key: {name: view[key][name] for name in own if name in view[key]} for key in _PART}
            for when, view in views.items()
        }

    async def _lock_and_check(self) -> Json:
        """Repeat until the check used the values that it found itself, under locks on all that they name."""
        locked, self._values["clock"] = await self._lock()
        for _ in range(_TRIES_MAX):
            used = self._arguments(self._plan.check)
            found = await self._json(self._plan.check)
            self._view = self._with_parts(self._view, found["parts"])
            for name in self._plan.checked:
                if self._view["sections"][name] is None and not self._plan.sections[name].optional:
                    message = f'Section "{name}" no longer has a row.'
                    raise _Refused(refusal={"kind": "changed", "code": "not_found", "message": message})
            if self._arguments(self._plan.check) == used:
                await self._refuse_if_due(found)
            is_settled = self._arguments(self._plan.check) == used
            again, clock = await self._lock()
            if is_settled and again <= locked:
                guards: Json = found["guards"]
                return guards
            locked, self._values["clock"] = locked | again, clock
        raise _Refused(error=["55P03", ""])

    async def _refuse_if_due(self, found: Json) -> None:
        effect = self._intent["effect"] and self._intent["effect"] | found["effect"]
        moved = _differing(self._plan.checked, self._view, self._intent["view"])
        is_as_checked = not moved and effect == self._intent["effect"]
        if is_as_checked and all(verdict is True for verdict in found["guards"].values()):
            return
        shown = {"view": self._view, "guards": found["guards"], "effect": effect}
        if refusal := await self._judge(self._intent, shown):
            raise _Refused(refusal=refusal, guards=found["guards"], effect=effect)

    async def _lock(self) -> tuple[set[str], str]:
        locked, clock = (await (await self._execute(self._plan.locks)).fetchall())[0]
        return set(locked), clock

    def _with_parts(self, view: Json, parts: Json) -> Json:
        view = {key: dict(view[key]) for key in _PART}
        for name, part in parts.items():
            section = self._plan.sections[name]
            view["sections"][name] = (
                next(iter(part["rows"]), None) if section.one else part["rows"][: section.rows_max]
            )
            view["digests"].pop(name, None)
            view["truncated"].pop(name, None)
            if part["digests"]:
                view["digests"][name] = part["digests"]
                view["truncated"][name] = {"shown": section.rows_max, "total": part["digests"]["total"]}
        return view

    def _arguments(self, query: Query) -> list[Any]:
        return [_as_argument(self._value(name), self._plan.types[name]) for name in query.placeholders]

    def _value(self, placeholder: str) -> Any:
        if placeholder in self._values:
            return self._values[placeholder]
        section, _, column = placeholder.partition(".")
        rows = self._view["sections"][section]
        if section in self._view["truncated"]:
            raise _Refused(error=["OM500", f":{placeholder} would miss the rows that were cut off."])
        return [row[column] for row in rows] if isinstance(rows, list) else rows and rows[column]

    async def _execute(self, query: Query) -> psycopg.AsyncRawCursor[Any]:
        return await psycopg.AsyncRawCursor(self._connection).execute(
            query.sql.encode(), self._arguments(query)
        )

    async def _json(self, query: Query) -> Json:
        value: Json = exact_json.loads((await (await self._execute(query)).fetchall())[0][0])
        return value


def _differing(sections: Iterable[str], one: Json, other: Json) -> set[str]:
    return {name for name in sections if any(one[key].get(name) != other[key].get(name) for key in _PART)}


def _as_argument(value: Any, type: str) -> Any:
    """As text, or a list of texts, which the source reads as the placeholder's type."""
    if value is None:
        return None
    if type.endswith("[]"):
        return [_as_argument(item, type[:-2]) for item in value]
    return (
        value if isinstance(value, str) and not type.startswith("json") else exact_json.dumps(value).decode()
    )


def _returned_rows(cursor: psycopg.AsyncRawCursor[Any]) -> list[Json]:
    assert cursor.pgresult is not None and cursor.description is not None
    count = min(cursor.rowcount, RESULT_ROWS_MAX)
    rows: list[Json] = [exact_json.loads(cursor.pgresult.get_value(n, 0) or b"{}") for n in range(count)]
    for row in rows:
        for column in cursor.description[1:]:
            value = row.get(column.name)
            if column.type_code == _VOID:
                del row[column.name]
            elif value is not None and column.type_code in _TEXT_TYPES:
                row[column.name] = _digits(value)
            elif value is not None and column.type_code in _TEXT_ARRAY_TYPES:
                row[column.name] = [item if item is None else _digits(item) for item in value]
    return rows


def _digits(number: Any) -> str:
    return str(number) if isinstance(number, int | str) else format(number, "f")
