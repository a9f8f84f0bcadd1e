"""Schemas of parameters. They only describe: the store is what checks a value."""

import json
from collections.abc import Collection, Mapping

from onemoment.project.model import Param
from onemoment.schemas.shapes import FLAG, TEXT, WHOLE, Schema, choice, list_of, nullable, record

_NUMBER: Schema = {"type": "number"}
_BY_TYPE: dict[str, Schema] = {
    "smallint": WHOLE,
    "integer": WHOLE,
    "double precision": _NUMBER,
    "boolean": FLAG,
    # Offered as strings: a JavaScript client between the model and us would round a number.
    "bigint": {"type": "string", "pattern": "^-?[0-9]+$"},
    "numeric": {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"},
    "uuid": {"type": "string", "format": "uuid"},
    "date": {"type": "string", "format": "date"},
    "timestamptz": {"type": "string", "format": "date-time"},
    "vector": list_of(_NUMBER),
}
_ALSO_UNQUOTED = {"bigint": "integer", "numeric": "number"}


def strict_params(params: Mapping[str, Param], hidden: Collection[str]) -> dict[str, Schema]:
    """Properties for a tool, in the subset of JSON Schema that strict function calling takes.

    That subset has no optional property, so null stands for "absent", and providers disagree
    on bounds, so those are given in words.
    """
    properties = {}
    for name, param in params.items():
        if param.bound or name in hidden:
            continue
        schema = list_of(_value(param)) if param.is_list else _value(param)
        schema = nullable(schema) if param.optional else schema
        words = _in_words(param)
        properties[name] = schema | {"description": words} if words else schema
    return properties


def http_params(params: Mapping[str, Param]) -> Schema:
    """The `params` object of a request."""
    properties = {}
    for name, param in params.items():
        schema = {} if param.type == "jsonb" else dict(_value(param))
        if param.type in _ALSO_UNQUOTED and not param.enum:
            schema["type"] = ["string", _ALSO_UNQUOTED[param.type]]
        if param.type == "text":
            schema["maxLength"] = param.max_length
        if param.is_list:
            schema = list_of(schema) | {"minItems": param.min_items, "maxItems": param.max_items}
        schema = nullable(schema) if param.optional else schema
        words = _in_words(param) + (" Only a key or a conversation can supply it." if param.bound else "")
        properties[name] = schema | {"description": words.strip()} if words else schema
    optional = [name for name, param in params.items() if param.bound or param.optional]
    return record(properties, optional, closed=True)


def _value(param: Param) -> Schema:
    return choice(*param.enum) if param.enum else _BY_TYPE.get(param.type, TEXT)


def _in_words(param: Param) -> str:
    words = [param.description]
    if param.type == "jsonb":
        words.append("JSON.")
    if param.min is not None:
        words.append(f"At least {param.min}.")
    if param.max is not None:
        words.append(f"At most {param.max}.")
    if param.max_length != Param.max_length:
        words.append(f"Up to {param.max_length} characters.")
    if param.is_list and (param.min_items, param.max_items) != (Param.min_items, Param.max_items):
        words.append(f"{param.min_items} to {param.max_items} items.")
    if param.default is not None:
        words.append(f"Null means {json.dumps(param.default, default=str)}.")
    return " ".join(filter(None, words))
