"""The user's own tools: Python functions, and the tools of other MCP servers."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jsonschema
import pydantic_ai
import pydantic_core
import referencing
from pydantic import ValidationError

from onemoment_agent import exact_json
from onemoment_agent.errors import AgentError
from onemoment_agent.loop.inbound import mistakes_in

if TYPE_CHECKING:
    import mcp

_MCP_PAGES_MAX = 20


@dataclass(frozen=True)
class Tool:
    """`validate` returns what `run` is given, or raises AgentError. What `run` raises goes to the model."""

    name: str
    description: str
    input_schema: dict[str, Any]
    validate: Callable[[dict[str, Any]], dict[str, Any]]
    run: Callable[[dict[str, Any]], Awaitable[str]]
    timeout_ms: int = 60_000


def function_tool(function: Callable[..., Any], *, name: str | None = None, timeout_ms: int = 60_000) -> Tool:
    """A tool described by the function's annotations and docstring. A plain `def` runs in a thread."""
    described = pydantic_ai.Tool(function, takes_ctx=False, name=name)
    schema = described.function_schema

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return dict(schema.validator.validate_json(exact_json.dumps(arguments)))
        except ValidationError as error:
            raise _invalid(mistakes_in(error)) from error

    async def run(arguments: dict[str, Any]) -> str:
        value = function(**arguments) if schema.is_async else await asyncio.to_thread(function, **arguments)
        value = await value if inspect.isawaitable(value) else value
        return value if isinstance(value, str) else pydantic_core.to_json(value, fallback=str).decode()

    return Tool(described.name, described.description or "", schema.json_schema, validate, run, timeout_ms)


async def mcp_tools(client: "mcp.Client", *, prefix: str = "", timeout_ms: int = 60_000) -> list[Tool]:
    """The tools of a connected MCP client, which must stay open while the loop runs."""
    tools: list[Tool] = []
    cursor = None
    for _ in range(_MCP_PAGES_MAX):
        page = await client.list_tools(cursor=cursor)
        tools += [_mcp_tool(client, listed, prefix, timeout_ms) for listed in page.tools]
        if not (cursor := page.next_cursor):
            return tools
    raise AgentError("too_many_tools", f"An MCP server lists more than {_MCP_PAGES_MAX} pages of tools.")


def _mcp_tool(client: "mcp.Client", listed: "mcp.types.Tool", prefix: str, timeout_ms: int) -> Tool:
    # An empty registry: a schema from another server must not make us fetch the addresses it names.
    validator = jsonschema.Draft202012Validator(listed.input_schema, registry=referencing.Registry())

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        plain: dict[str, Any] = pydantic_core.from_json(exact_json.dumps(arguments))
        if error := jsonschema.exceptions.best_match(validator.iter_errors(plain)):
            raise _invalid(f"{error.json_path}: {error.message}")
        return plain

    async def run(arguments: dict[str, Any]) -> str:
        result = await client.call_tool(listed.name, arguments)
        text = "\n".join(part.text if part.type == "text" else f"[{part.type}]" for part in result.content)
        if result.is_error:
            raise AgentError("tool_failed", text)
        return text or exact_json.dumps(result.structured_content)

    name = (prefix + listed.name).replace(".", "_")  # MCP allows dots in a name; model APIs do not.
    return Tool(name, listed.description or "", listed.input_schema, validate, run, timeout_ms)


def _invalid(mistakes: str) -> AgentError:
    return AgentError("invalid_arguments", mistakes, "The tool did not run. Correct the arguments.")
