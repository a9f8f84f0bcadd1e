"""SQL expressions that turn a statement's rows into exact JSON. They run in the store and at a source."""

from collections.abc import Iterable, Sequence
from typing import Any

from onemoment import exact_json
from onemoment.project.sql_text import quote_name, quote_text
from onemoment.store.catalog import Column

# A JavaScript client would round these as numbers.
_AS_TEXT = {"bigint": "text", "numeric": "text", "bigint[]": "text[]", "numeric[]": "text[]"}
_LEFT_OUT = ("vector", "halfvec", "sparsevec", "void")
_PAIRS_MAX = 50  # A function takes 100 arguments.


def shown(columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if column.type.rpartition(".")[2] not in _LEFT_OUT]


def json_constant(value: object) -> str:
    return f"{quote_text(exact_json.dumps(value).decode())}::jsonb"


def json_object(pairs: Iterable[tuple[str, str]]) -> str:
    texts = [f"{quote_text(name)}, {expression}" for name, expression in pairs]
    chunks = [", ".join(texts[at : at + _PAIRS_MAX]) for at in range(0, len(texts), _PAIRS_MAX)]
    return (
        "(" + " || ".join(f"jsonb_build_object({chunk})" for chunk in chunks) + ")"
        if texts
        else "'{}'::jsonb"
    )


def _exact_values(columns: Sequence[Column], alias: str) -> list[tuple[str, str]]:
    return [
        (name, f"{alias}.{quote_name(name)}" + (f"::{_AS_TEXT[type]}" if type in _AS_TEXT else ""))
        for name, type in shown(columns)
    ]


def row_json(columns: Sequence[Column], alias: str = "_row") -> str:
    return json_object(_exact_values(columns, alias))


def rows_json(sql: str, columns: Sequence[Column], limit: int | None) -> str:
    # Not jsonb_agg: an aggregate is slow to start, and would encode each row twice.
    values = ", ".join(f"{value} AS {quote_name(name)}" for name, value in _exact_values(columns, "_row"))
    listed = f"SELECT _shown.*::record FROM (SELECT {values} FROM ({sql}\n) _row) _shown"
    return f"to_jsonb(ARRAY({listed} LIMIT {limit or 'ALL'}))"


def effect_json(sql: str, columns: Sequence[Column], one: bool) -> str:
    return f"(SELECT {row_json(columns)} FROM ({sql}\n) _row)" if one else rows_json(sql, columns, None)


def comparison_rule(columns: Sequence[Column]) -> dict[str, Any]:
    """What onemoment.part_changes needs to compare these columns."""
    names = [column.name for column in columns]
    return {
        "columns": names,
        "numeric": [n for n, type in columns if type == "numeric"],
        "digest": str(names),
    }


def digests_json(sql: str, rules: Iterable[dict[str, Any]]) -> str:
    """The row count and, for each rule, a sum of row hashes: it covers every row, in any order."""
    pairs = {"total": "count(*)"}
    for rule in rules:
        values = (
            f"trim_scale(_row.{quote_name(name)})" if name in rule["numeric"] else f"_row.{quote_name(name)}"
            for name in rule["columns"]
        )
        row_hash = f"('x' || left(md5(ROW({', '.join(values)})::text), 16))::bit(64)::bigint"
        pairs[rule["digest"]] = f"count(*) || ':' || sum({row_hash})"
    return f"(SELECT {json_object(pairs.items())} FROM ({sql}\n) _row)"


def locked_rows(name: str, sql: str) -> str:
    """Takes the locks, and gives a text array that grows if a later run locks anything more."""
    return f"(SELECT {with_count(name, '_rows')} FROM (SELECT {row_hashes(sql)} AS _rows OFFSET 0) _locked)"


def row_hashes(sql: str) -> str:
    return f"ARRAY(SELECT md5(_row.*::text) FROM ({sql}\n) _row)"


def with_count(name: str, hashes: str) -> str:
    """Equal rows have one hash, so their number is part of what was locked."""
    return f"{hashes} || ({quote_text(name)} || cardinality({hashes}))"
