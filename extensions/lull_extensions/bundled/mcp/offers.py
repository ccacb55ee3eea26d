"""Describes the servers' tools as Lull registers them, under names that are valid and unique."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lull import Context, ToolResult

from .server import McpServer

MAX_NAME_LENGTH = 64
MAX_DESCRIPTION_LENGTH = 4_000


@dataclass
class Offer:
    """A tool that can be offered to the model."""

    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[[dict[str, Any], Context], Awaitable[ToolResult]] = field(compare=False)
    read_only: bool = False
    server: McpServer | None = None  # None for a tool that serves all servers

    def definition(self) -> str:
        """What the model has to know in order to call it, as JSON."""
        fields = {"name": self.name, "description": self.description, "parameters": self.schema}
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def plain_name(server: str, name: str) -> str:
    """`mcp__SERVER__NAME`, without the characters that providers refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server}__{name}")


def server_offers(servers: Iterable[McpServer], taken: Iterable[str]) -> list[Offer]:
    """The tools of these servers, in order. None gets a name that is `taken`."""
    listed = [(server, tool) for server in servers for tool in server.tools]
    uses = Counter(plain_name(server.name, tool.name) for server, tool in listed)
    uses.update(taken)
    offers = []
    for server, tool in listed:
        name = plain_name(server.name, tool.name)
        # Every party to a clash is renamed, so that a rule about one name never comes to cover another tool.
        if len(name) > MAX_NAME_LENGTH or uses[name] > 1:
            name = _hashed_name(server.name, tool.name)
        description = (tool.description or tool.title or tool.name).strip()[:MAX_DESCRIPTION_LENGTH]
        claims_read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        read_only = claims_read_only and server.config.trust_hints
        offers.append(Offer(name, description, tool.input_schema, partial(_call, server, tool.name), read_only, server))
    return offers


def _hashed_name(server: str, tool: str) -> str:
    """The plain name, cut short where necessary, with a hash that makes it unique."""
    suffix = "_" + hashlib.sha256(ascii((server, tool)).encode()).hexdigest()[:8]
    return plain_name(server, tool)[: MAX_NAME_LENGTH - len(suffix)] + suffix


async def _call(server: McpServer, tool: str, args: dict[str, Any], ctx: Context) -> ToolResult:
    return await server.ask(lambda connection: connection.call(tool, args, ctx.progress), ctx.progress)
