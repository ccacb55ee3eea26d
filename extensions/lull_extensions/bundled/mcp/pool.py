"""All the configured servers, from the first session until a reload or the exit."""

import asyncio
import os
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from lull import (
    BeforeAgentStart,
    Cleanup,
    Context,
    ContextEvent,
    ExtensionAPI,
    LullError,
    McpServerFile,
    SessionShutdown,
    suggest,
)

from .config import ServerConfig, read_server
from .config_file import read_config_file, read_plugin_servers
from .deferral import instructions_of
from .prompts import PromptCommands
from .resources import ServerResources
from .server import McpServer
from .tokens import TokenRedactor
from .tools import RegisteredTools


class ServerPool:
    """Keeps the running servers in line with the configuration files and with what extensions have added."""

    def __init__(self, pi: ExtensionAPI, user_file: Path, project_files: list[Path], startup_wait: float) -> None:
        self.servers: dict[str, McpServer] = {}
        self.file_problems: list[str] = []
        self.user_file = user_file
        self.tools = RegisteredTools(pi, self._absent_servers)
        self.prompts = PromptCommands(pi, self.find)
        self._resources = ServerResources(pi, lambda: self.servers)
        self._tokens = TokenRedactor(pi)
        self._pi = pi
        self._project_files = project_files
        self._startup_wait = startup_wait
        self._files_were_read = False
        self._from_files: dict[str, ServerConfig] = {}
        self._from_plugins: dict[str, ServerConfig] = {}
        self._added: dict[str, ServerConfig] = {}
        self._not_waited_for: list[McpServer] = []
        self._adds_instructions = False
        pi.on("before_agent_start", self._before_run)
        pi.on("turn_start", lambda event, ctx: self.tools.note_request())
        pi.on("session_shutdown", self._end_session)
        pi.on("input", self._resources.attach)
        pi.on("cleanup", self._clean_up)

    async def start(self) -> None:
        """Read the files and start their servers, unless that has been done."""
        if not self._files_were_read:
            self._read_files()
            await self._apply_configuration()
            # Lull checks the names in --tools as soon as the session has started.
            if any(name.startswith("mcp_") and "*" not in name for name in self._pi.tool_patterns):
                await self.wait_for_startup()

    async def add_file(self, request: McpServerFile) -> None:
        """Add the servers of a plugin's file, which an extension sent to `mcp:add_file`."""
        if not isinstance(request, Mapping) or "path" not in request:
            raise LullError('"mcp:add_file" takes a mapping with a "path", and perhaps "variables" and "servers"')
        problems: list[str] = []
        path = Path(request["path"])
        variables = request.get("variables") or {}
        configs = read_plugin_servers(path, self._pi.context.project_root, variables, request.get("servers"), problems)
        for name, config in configs.items():
            owner = self._from_files.get(name) or self._from_plugins.get(name)
            if owner and owner.source != config.source:
                problems.append(f'{path}: server "{name}" is not used, as {owner.source} has one of that name')
            else:
                self._from_plugins[name] = config
        self._warn(problems)
        await self._apply_configuration()

    async def add(self, entries: object) -> None:
        """Add, replace or remove the servers that an extension sent to `mcp:add`."""
        if not isinstance(entries, Mapping) or not all(isinstance(name, str) for name in entries):
            raise LullError('"mcp:add" takes a mapping from names to servers, as under "mcpServers"')
        problems: list[str] = []
        for name, entry in entries.items():
            if entry is None:
                self._added.pop(name.strip(), None)
            else:
                self._added[name.strip()] = read_server(name, entry, "added while running", None, problems)
        self._warn(problems)
        await self._apply_configuration()

    async def reconnect(self, name: str) -> None:
        """Read the files again, and restart that server or, without a name, all that have changed or failed."""
        self._read_files()
        if name:
            await self._apply_configuration(restart=[name])
            self.find(name)  # an unknown name is an error, but the files may have only just added it
        else:
            failed = [server.name for server in self.servers.values() if server.state == "failed"]
            await self._apply_configuration(restart=failed)

    async def restart(self, name: str) -> McpServer:
        """Connect to that server afresh, and return it."""
        await self._apply_configuration(restart=[name])
        return self.find(name)

    def find(self, name: str) -> McpServer:
        """The server of that name. Raises `LullError`."""
        if name not in self.servers:
            hint = suggest(name, self.servers) or "; /mcp lists them"
            raise LullError(f'unknown MCP server "{name}"{hint}')
        return self.servers[name]

    async def wait_for_startup(self) -> list[McpServer]:
        """Wait a short time for new servers, once for each. Returns those that are still starting."""
        servers = self._not_waited_for
        self._not_waited_for = []
        if not servers:
            return []
        return await self._wait_for(servers)

    async def _absent_servers(self) -> list[str]:
        """Wait a short time for the servers that are starting. Returns a line for each that is not ready."""
        starting = await self._wait_for(list(self.servers.values()))
        lines = [f'MCP server "{server.name}" is still starting; search again later.' for server in starting]
        failed = [server for server in self.servers.values() if server.state == "failed"]
        return lines + [f'MCP server "{server.name}": {server.error}' for server in failed]

    async def _wait_for(self, servers: list[McpServer]) -> list[McpServer]:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._startup_wait):
                for server in servers:
                    await server.not_starting.wait()
        return [server for server in servers if server.state == "starting"]

    def _read_files(self) -> None:
        root = self._pi.context.project_root
        problems: list[str] = []
        configs = read_config_file(self.user_file, root, problems, is_users_own=True)
        for path in self._project_files:
            if os.path.realpath(path) != os.path.realpath(self.user_file):
                configs |= read_config_file(path, root, problems, is_users_own=False)
        self._files_were_read = True
        self._from_files = configs
        self.file_problems = problems
        self._warn(problems)

    async def _apply_configuration(self, restart: Collection[str] = ()) -> None:
        """Start the servers that are new, changed or in `restart`, and stop those that are outdated."""
        configs = self._from_plugins | self._from_files | self._added
        outdated = self.servers
        self.servers = {}
        for name in sorted(configs):
            is_unchanged = name in outdated and outdated[name].config == configs[name]
            if is_unchanged and name not in restart:
                self.servers[name] = outdated.pop(name)
            else:
                self.servers[name] = McpServer(self._pi, configs[name], self._tokens, self._on_change)
        for server in self.servers.values():
            if server.state == "disabled" and not server.config.disabled:
                server.connect(replacing=outdated.get(server.name))
                self._not_waited_for.append(server)
        self._on_change()
        await asyncio.gather(*(server.close() for server in outdated.values()))

    def _on_change(self) -> None:
        self.tools.update(list(self.servers.values()), self._resources.tools())
        self.prompts.update(self.servers.values())
        self._resources.register_completions()
        self._pi.context.ui.set_status("servers", self._status())
        # Registered only when needed, because every request waits for the handlers of `context`.
        if not self._adds_instructions and any(server.instructions for server in self.servers.values()):
            self._adds_instructions = True
            self._pi.on("context", self._add_instructions)

    def _status(self) -> str | None:
        counts = Counter(server.state for server in self.servers.values())
        parts = []
        if counts["starting"]:
            parts.append(f"{counts['starting']} starting")
        if counts["failed"]:
            parts.append(f"{counts['failed']} failed")
        if not parts:
            return None
        return "MCP: " + ", ".join(parts)

    def _add_instructions(self, event: ContextEvent, ctx: Context) -> None:
        """Add to the system prompt the instructions of each server that has a tool in this request."""
        in_request = {offer.server for name, offer in self.tools.offers.items() if name in event.tools}
        for server in self.servers.values():
            if server in in_request and server.instructions:
                event.system.append(instructions_of(server))

    async def _before_run(self, event: BeforeAgentStart, ctx: Context) -> None:
        for server in await self.wait_for_startup():
            ctx.ui.notify(f'MCP server "{server.name}" is still starting; its tools are added when it is ready.')

    def _end_session(self, event: SessionShutdown, ctx: Context) -> None:
        self.tools.start_session()
        self._on_change()

    async def _clean_up(self, event: Cleanup, ctx: Context) -> None:
        if event.reason in ("restart", "disable"):
            await asyncio.gather(*(server.close() for server in self.servers.values()))

    def _warn(self, problems: list[str]) -> None:
        for problem in problems:
            self._pi.context.ui.notify(problem, "warning")
