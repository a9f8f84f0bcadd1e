"""Writes the SQL of a view's tables and of the function that folds changes into them."""

from onemoment.views.layout import SQL, Layout, at_clock, extremes, listed
from onemoment.views.plan import Argument

# Older buckets are dropped. A read at an earlier clock takes that stretch from the table instead.
_OLDEST_CLOCK = "now() - interval '1 hour'"
ORDER = {"min": "ASC", "max": "DESC"}


def tables_sql(layout: Layout) -> str:
    rows = layout.rows(layout.plan.table.sql, 1)
    statements = [SQL.fill("tables", **layout.values(), rows=rows, signed=layout.signed())]
    by_group = [layout.totals]
    for argument in layout.valued:
        values = layout.values(argument)
        columns = "".join(f", {argument.name} AS {measure}" for measure in extremes(argument))
        statements.append(SQL.fill("value_tables", **values, extremes=columns))
        by_group.append(values["parts"])
    indexed = [*layout.groups[1:], *(["bucket"] if layout.plan.window and layout.groups else [])]
    statements += [f"CREATE INDEX ON {table} ({column});" for table in by_group for column in indexed]
    if layout.groups:  # One index only, as each writer pays for it.
        statements.append(f"CREATE INDEX ON {layout.changes} (g1);")
    return "\n".join(statements)


def refresh_sql(layout: Layout) -> str:
    window, table = layout.plan.window, layout.plan.table.sql
    tables = [layout.values(argument) for argument in layout.valued]
    finish = [_finish_values(layout, argument) for argument in layout.valued]
    horizon, recent_changes, recent_rows = "NULL", "true", "true"
    if window:
        horizon = layout.bucket(at_clock(window.start, _OLDEST_CLOCK))
        since = f"_horizon::{window.type}"
        recent_changes, recent_rows = f"bucket >= {since}", f"{window.time} >= {since}"
        finish.append(f"DELETE FROM {layout.totals} WHERE bucket < {since};")
        finish += [SQL.fill("prune_values", **values, horizon=since) for values in tables]
    stored = [layout.totals, *(values[name] for values in tables for name in ("parts", "tallies"))]
    return SQL.fill(
        "refresh",
        **layout.values(),
        refresh=layout.part("refresh"),
        declarations=" ".join(
            f"_empty_{a.name} tid[]; _parts_{a.name} bigint[]; _gains_{a.name} bigint[];"
            for a in layout.valued
        ),
        horizon=horizon,
        fold_changes=_fold(layout, f"SELECT * FROM taken WHERE {recent_changes}"),
        clear=" ".join(f"DELETE FROM {name};" for name in stored),  # TRUNCATE would empty open snapshots too.
        fold_table=_fold(layout, layout.rows(table, 1, recent_rows)),
        finish="\n".join(finish),
    )


def _fold(layout: Layout, rows: str) -> str:
    names = [argument.name for argument in layout.valued]
    return SQL.fill(
        "fold",
        **layout.values(),
        rows=rows,
        signed=layout.signed(),
        sums=listed(f"sum({name})" for name in layout.additive),
        added=listed(
            f"{m} = coalesce(old.{m} + excluded.{m}, old.{m}, excluded.{m})" for m in layout.additive
        ),
        value_folds="".join(SQL.fill("fold_values", **layout.values(a)) for a in layout.valued),
        value_results="".join(
            f", ARRAY(SELECT ctid FROM tallied_{a} WHERE n = 0),"
            f" (SELECT parts FROM gains_{a}), (SELECT gains FROM gains_{a})"
            for a in names
        ),
        value_targets="".join(f", _empty_{a}, _parts_{a}, _gains_{a}" for a in names),
    )


def _finish_values(layout: Layout, argument: Argument) -> str:
    values = layout.values(argument)
    first = f"SELECT value FROM {values['tallies']} WHERE part = p.id ORDER BY value"
    found = "".join(f", {measure} = ({first} {ORDER[measure]} LIMIT 1)" for measure in extremes(argument))
    return SQL.fill("finish_values", **values, extremes=found)
