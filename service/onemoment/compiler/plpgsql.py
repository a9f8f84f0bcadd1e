"""Writes the plpgsql around a project's statements."""

import secrets
from collections.abc import Iterable, Mapping

from onemoment.project import sql_text
from onemoment.project.sql_text import quote_name, quote_text


def variable(placeholder: str) -> str:
    return quote_name(f"_p_{placeholder}")


def with_variables(sql: str) -> str:
    return sql_text.fill(sql, variable)


def typed(json: str, type: str) -> str:
    """An expression for a jsonb value as that SQL type."""
    if type in ("jsonb", "json"):
        return f"nullif({json}, 'null')::{type}"
    if type.endswith("[]"):
        items = "jsonb_array_elements" if type.startswith("json") else "jsonb_array_elements_text"
        return f"CASE WHEN jsonb_typeof({json}) = 'array' THEN ARRAY(SELECT {items}({json}))::{type} END"
    return f"({json} #>> '{{}}')::{type}"


def block(declarations: Iterable[str], statements: Iterable[str]) -> str:
    return "\n".join(["DECLARE", *declarations, "BEGIN", *statements, "END;"])


def fail(status: int, code: str, message: str, hint: str) -> str:
    """`message` is an SQL expression."""
    return f"onemoment.fail({status}, {quote_text(code)}, {message}, {quote_text(hint)})"


def function(signature: str, attributes: str, body: str) -> str:
    tag = f"$body_{secrets.token_hex(8)}$"  # No project's text can end it.
    body = f"#variable_conflict use_column\n{body}"  # A table may have a column named "found".
    return f"CREATE OR REPLACE FUNCTION {signature} LANGUAGE plpgsql {attributes} AS {tag}\n{body}\n{tag}"


def dispatcher(signature: str, attributes: str, branches: Mapping[str, str], otherwise: str = "NULL") -> str:
    """One function for all names, so that a call needs no dynamic SQL and its plans are kept."""
    chosen = [f"IF _name = {quote_text(name)} THEN\n{code}\nEND IF;" for name, code in branches.items()]
    return function(
        f"onemoment_project.{signature}", attributes, block([], [*chosen, f"RETURN {otherwise};"])
    )
