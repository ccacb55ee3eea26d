"""`mcp_search` and `mcp_call`: the two tools through which the model finds and calls the deferred ones."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lull import Context, ExtensionAPI, ToolCall, ToolError, ToolResult, counted, first_few, one_line, suggest

from .offers import MAX_DESCRIPTION_LENGTH, Offer
from .search import rank
from .server import McpServer

SEARCH = "mcp_search"
CALL = "mcp_call"
_BYTES_OF_ALL_LINES = 2_400
_BYTES_OF_ONE_LINE = 600
_DEFINITIONS_SHOWN = 5
_BYTES_OF_DEFINITIONS = 20_000
_NAMES_SHOWN = 200

_SEARCH_DESCRIPTION = (
    "Find tools of the MCP servers below. Give a few keywords, or exact tool names. "
    f"Returns the best tools with their parameters; run one with {CALL}. Servers:"
)
_SEARCH_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
_CALL_DESCRIPTION = f"Call a tool that {SEARCH} has found, by its full name and with arguments that fit its parameters."
_CALL_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
    "required": ["name"],
}


class Deferral:
    """Searches and resolves calls to `offers`, which its owner keeps up to date."""

    def __init__(
        self, pi: ExtensionAPI, offers: Mapping[str, Offer], absent_servers: Callable[[], Awaitable[list[str]]]
    ) -> None:
        self._pi = pi
        self._offers = offers
        self._absent_servers = absent_servers  # waits briefly, then gives a line for each that is not connected
        pi.register_call_resolver(self._resolve)

    def tools(self, servers: Sequence[McpServer]) -> list[Offer]:
        """The two tools, with a line for each of these servers. They change nothing, as a real call is resolved."""
        share = min(_BYTES_OF_ONE_LINE, _BYTES_OF_ALL_LINES // max(len(servers), 1))
        lines = [_cut(_server_line(server), share) for server in servers]
        description = "\n".join([_SEARCH_DESCRIPTION, *lines])
        return [
            Offer(SEARCH, description, _SEARCH_SCHEMA, self._search, read_only=True),
            Offer(CALL, _CALL_DESCRIPTION, _CALL_SCHEMA, self._explain_unresolved, read_only=True),
        ]

    def _resolve(self, call: ToolCall) -> ToolCall | None:
        """Turn `mcp_call(name, arguments)` into the call of that tool."""
        if call.name != CALL or not call.arguments.keys() <= {"name", "arguments"}:
            return None
        name = call.arguments.get("name")
        arguments = call.arguments.get("arguments") or {}
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments, strict=False)
        if isinstance(name, str) and name in self._offers and isinstance(arguments, dict):
            return replace(call, name=name, arguments=arguments)
        return None

    async def _explain_unresolved(self, args: dict[str, Any], ctx: Context) -> ToolResult:
        """Runs only for a call that named no tool. It must not call one, which nobody would have judged."""
        name = args["name"]
        absent = await self._absent_servers()
        if name in self._offers:
            raise ToolError(f'The call was not sent. Try again, with the parameters of {name} in "arguments".')
        usable = self._usable()
        full_names = [full for full in usable if full.endswith(f"__{name}")]
        hint = suggest(name, usable) or f"; find its name with {SEARCH}."
        if full_names:
            hint = f"; its full name is {' or '.join(full_names)}."
        raise ToolError("\n".join([f'There is no MCP tool "{name}"{hint}', *absent]))

    async def _search(self, args: dict[str, Any], ctx: Context) -> ToolResult:
        absent = await self._absent_servers()
        usable = self._usable()
        query = args["query"]
        found = [word for word in query.replace(",", " ").split() if word in usable]
        if not found:
            found = rank(query, {name: _searched_text(offer) for name, offer in usable.items()})
        if found:
            parts = _describe([usable[name] for name in found])
        else:
            parts = [f"No tool matches. The tools are: {first_few(list(usable), _NAMES_SHOWN) or 'none'}"]
        return ToolResult("\n\n".join(parts + absent), details={"summary": counted(len(found), "tool")})

    def _usable(self) -> dict[str, Offer]:
        active = {tool.name for tool in self._pi.active_tools()}
        return {name: offer for name, offer in self._offers.items() if name in active}


def _describe(found: list[Offer]) -> list[str]:
    """The definitions of the best tools, the names of the others, and what the best ones' servers say."""
    parts: list[str] = []
    for offer in found[:_DEFINITIONS_SHOWN]:
        if sum(map(len, parts)) < _BYTES_OF_DEFINITIONS:
            parts.append(offer.definition())
    shown = found[: len(parts)]
    others = [offer.name for offer in found[len(parts) :]]
    if others:
        parts.append(f"Other matches (search for a name to see its parameters): {first_few(others, 30)}")
    for server in dict.fromkeys(offer.server for offer in shown):
        if server and server.instructions:
            parts.append(instructions_of(server))
    return parts


def instructions_of(server: McpServer) -> str:
    """What a server says about its tools, as the model is told it."""
    return f'The MCP server "{server.name}" says of its tools:\n{server.instructions[:MAX_DESCRIPTION_LENGTH]}'


def _searched_text(offer: Offer) -> str:
    return " ".join([offer.description, *offer.schema["properties"]])


def _server_line(server: McpServer) -> str:
    line = f"- {server.name}"
    about = one_line(server.config.description or server.instructions, 150)
    if about:
        line += f": {about}"
    if server.tools:
        line += f" ({counted(len(server.tools), 'tool')}: {', '.join(tool.name for tool in server.tools)})"
    return line


def _cut(text: str, most_bytes: int) -> str:
    data = text.encode(errors="replace")
    if len(data) <= most_bytes:
        return text
    return data[:most_bytes].decode(errors="ignore") + "..."
