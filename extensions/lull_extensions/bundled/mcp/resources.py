"""The servers' resources: two tools for the model, and `@SERVER:URI` in a prompt for the user."""

import html
import re
from collections.abc import Callable, Mapping
from typing import Any

from lull import Context, ExtensionAPI, Input, LullError, RegistrationError, ToolError, ToolResult, one_line, suggest

from .offers import Offer
from .server import McpServer

MAX_ATTACHED_CHARACTERS = 100_000
_MENTION = re.compile(r"(?<![^\s(\[\"'`])@(?P<server>[\w.-]+):(?P<uri>\S+)")
_PUNCTUATION = ".,;:!?)]\"'`"
_TEXT = {"type": "string"}


class ServerResources:
    """Lists and reads the resources of whatever `servers` returns."""

    def __init__(self, pi: ExtensionAPI, servers: Callable[[], Mapping[str, McpServer]]) -> None:
        self._pi = pi
        self._servers = servers
        self._completed: set[str] = set()  # the servers whose mentions the editor completes

    def tools(self) -> list[Offer]:
        """The tools for listing and reading, if any server has resources."""
        if not any(server.resources for server in self._servers().values()):
            return []
        list_schema = {"type": "object", "properties": {"server": _TEXT}}
        read_schema = {"type": "object", "properties": {"server": _TEXT, "uri": _TEXT}, "required": ["server", "uri"]}
        listing = "List the resources (documents and data) of one MCP server, or of all, with their URIs."
        return [
            Offer("mcp_list_resources", listing, list_schema, self._list, read_only=True),
            # Not read-only, since a URI can name a file that the rules keep from `read`.
            Offer("mcp_read_resource", "Read a resource of an MCP server by its URI.", read_schema, self._read),
        ]

    def register_completions(self) -> None:
        """Have the editor complete `@SERVER:` for each server that has resources."""
        for server in self._servers().values():
            if server.resources and server.name not in self._completed:
                self._completed.add(server.name)
                self._register_completion(server.name)

    async def attach(self, event: Input, ctx: Context) -> None:
        """Append to a prompt each resource that it mentions. One that cannot be read costs a warning."""
        servers = {_mention_name(name): server for name, server in self._servers().items()}
        for name, written in dict.fromkeys(_MENTION.findall(event.text)):
            if name in servers:
                event.text += "\n\n" + await _attachment(servers[name], written, ctx)

    def _register_completion(self, name: str) -> None:
        def complete(prefix: str) -> list[str]:
            server = self._servers().get(name)
            return [resource.uri for resource in server.resources] if server else []

        try:
            self._pi.register_completion(f"@{_mention_name(name)}:", complete)
        except RegistrationError as error:
            self._pi.context.ui.notify(f'MCP server "{name}": its resources are not completed: {error}', "warning")

    def _find(self, name: str) -> McpServer:
        servers = self._servers()
        if name not in servers:
            hint = suggest(name, servers) or f"; use {', '.join(servers)}"
            raise ToolError(f'unknown MCP server "{name}"{hint}')
        return servers[name]

    async def _list(self, args: dict[str, Any], ctx: Context) -> ToolResult:
        servers = list(self._servers().values())
        if args.get("server"):
            servers = [self._find(args["server"])]
        parts = [f"Server {server.name}:\n{describe_resources(server)}" for server in servers if server.resources]
        return ToolResult("\n\n".join(parts) or "There are no resources.")

    async def _read(self, args: dict[str, Any], ctx: Context) -> ToolResult:
        return await self._find(args["server"]).ask(lambda connection: connection.read(args["uri"]), ctx.progress)


def describe_resources(server: McpServer) -> str:
    """A line for each resource and each template of URIs."""
    return "\n".join(f"{resource.uri}  {one_line(resource.about, 200)}" for resource in server.resources)


def _mention_name(server: str) -> str:
    return re.sub(r"[^\w.-]", "_", server)


async def _attachment(server: McpServer, written: str, ctx: Context) -> str:
    await server.not_starting.wait()
    uri = written
    if all(resource.uri != written for resource in server.resources):
        uri = written.rstrip(_PUNCTUATION)  # it belongs to the sentence
    try:
        result = await server.ask(lambda connection: connection.read(uri))
    except LullError as error:
        ctx.ui.notify(f"{uri} is not attached: {error}", "warning")
        return f"[The resource {uri} could not be read: {error}]"
    text = result.text
    if len(text) > MAX_ATTACHED_CHARACTERS:
        ctx.ui.notify(f"Only the first {MAX_ATTACHED_CHARACTERS:,} characters of {uri} are attached.", "warning")
        text = text[:MAX_ATTACHED_CHARACTERS] + "\n[The rest is left out; mcp_read_resource returns it all.]"
    if result.images:
        text += "\n[The images are not attached; mcp_read_resource returns them.]"
    return f'<resource server="{html.escape(server.name)}" uri="{html.escape(uri)}">\n{text}\n</resource>'
