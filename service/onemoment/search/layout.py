"""The names of a search index's objects in the store."""

from pathlib import Path

from onemoment.project.sql_text import quote_text
from onemoment.store.templates import Templates, part
from onemoment.store.watches import watch_name

SCHEMA = "onemoment_search"
SQL = Templates(Path(__file__).with_name("index.sql"))
EXACT_ROWS_MAX = 1_000  # Up to this many candidates are always compared one by one.
PGVECTOR = """
    SELECT extnamespace::regnamespace::text, string_to_array(extversion, '.')::int[]
    FROM pg_extension WHERE extname = 'vector'
"""

_TABLES = ("changes", "pending", "vectors", "words", "hit")
_FUNCTIONS = ("triage", "batch", "save", "behind", "direction", "exact", "nearest", "matches")


def names(index: str) -> dict[str, str]:
    parts = {name: part(SCHEMA, index, name) for name in (*_TABLES, *_FUNCTIONS)}
    return parts | {"name": quote_text(index), "watch": quote_text(watch_name(SCHEMA, index))}


def key_lists(count: int) -> dict[str, str]:
    """Our copies of the table's key columns are k1, k2 and so on, so they clash with no name of ours."""
    prefixes = {"keys": "", "t_keys": "t.", "v_keys": "v.", "r_keys": "r."}
    return {name: ", ".join(f"{p}k{n + 1}" for n in range(count)) for name, p in prefixes.items()}
