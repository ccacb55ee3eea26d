"""The servers that are configured, from the first session until a reload or the exit."""

import asyncio
import math
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from lull import Cleanup, Context, ContextEvent, ExtensionAPI, LullError, suggest

from .config import Config, read_file, read_server
from .server import Server
from .tools import LONGEST_DESCRIPTION, Tools

STARTUP_WAIT = 5.0


class Servers:
    def __init__(self, pi: ExtensionAPI, own: Path, projects: list[Path]) -> None:
        self.all: dict[str, Server] = {}
        self.problems: list[str] = []
        self.own_file = own
        self.tools = Tools(pi)
        self._pi, self._projects = pi, projects
        self._from_files: dict[str, Config] | None = None
        self._added: dict[str, Config] = {}
        self._unawaited: list[Server] = []
        self._instructing = False
        pi.on("before_agent_start", self._before_run)
        pi.on("cleanup", self._clean_up)

    async def start(self) -> None:
        if self._from_files is None:
            self._read_files()
            await self._apply()

    async def add(self, given: object) -> None:
        if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
            raise LullError('"mcp:add" takes a mapping from names to servers, as under "mcpServers"')
        problems: list[str] = []
        for name, entry in given.items():
            if entry is None:
                self._added.pop(name.strip(), None)
            else:
                self._added[name.strip()] = read_server(name, entry, "added while running", None, problems)
        self._warn(problems)
        await self._apply()

    async def reconnect(self, name: str) -> None:
        """Read the files again, and restart that server or, without a name, all that have changed or failed."""
        self._read_files()
        await self._apply([name] if name else [s.name for s in self.all.values() if s.state == "failed"])
        if name:
            self.find(name)

    def find(self, name: str) -> Server:
        if name not in self.all:
            raise LullError(f'unknown MCP server "{name}"{suggest(name, self.all) or "; /mcp lists them"}')
        return self.all[name]

    def arguments(self) -> list[str]:
        return ["reconnect", *(f"{verb} {name}" for verb in ("reconnect", "tools", "log") for name in self.all)]

    async def wait(self) -> list[Server]:
        """Give each server one short wait to start in. Returns those that it was not enough for."""
        waiting, self._unawaited = self._unawaited, []
        if waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._startup_wait()):
                    for server in waiting:
                        await server.settled.wait()
        return [server for server in waiting if server.state == "starting"]

    def _startup_wait(self) -> float:
        settings = self._pi.settings
        self._warn([f'unknown setting "{key}" in [extensions.mcp]' for key in settings if key != "startup_wait"])
        seconds = settings.get("startup_wait", STARTUP_WAIT)
        if type(seconds) in (int, float) and 0 <= seconds < math.inf:
            return float(seconds)
        self._warn([f"startup_wait in [extensions.mcp] must be a number of seconds; {STARTUP_WAIT:g} is used"])
        return STARTUP_WAIT

    def _read_files(self) -> None:
        self.problems, self._from_files = [], {}
        for path in [self.own_file, *self._projects]:
            users_own = path is self.own_file
            if users_own or os.path.realpath(path) != os.path.realpath(self.own_file):
                self._from_files |= read_file(path, self._pi.context.project_root, self.problems, users_own=users_own)
        self._warn(self.problems)

    async def _apply(self, restart: Collection[str] = ()) -> None:
        old, self.all = self.all, {}
        for name, config in sorted(((self._from_files or {}) | self._added).items()):
            keep = name in old and old[name].config == config and name not in restart
            self.all[name] = old.pop(name) if keep else Server(self._pi, config, self._changed)
        fresh = [server for server in self.all.values() if server.state == "disabled" and not server.config.disabled]
        for server in fresh:
            server.connect(old.get(server.name))
        self._unawaited += fresh
        self._changed()
        await asyncio.gather(*(server.close() for server in old.values()))

    def _changed(self) -> None:
        servers = self.all.values()
        self.tools.update(servers)
        counts = {state: sum(server.state == state for server in servers) for state in ("starting", "failed")}
        status = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        self._pi.context.ui.set_status("servers", f"MCP: {status}" if status else None)
        if not self._instructing and any(server.connection and server.connection.instructions for server in servers):
            self._instructing = True
            self._pi.on("context", self._instruct)

    def _instruct(self, event: ContextEvent, ctx: Context) -> None:
        for server in dict.fromkeys(owner for name, owner in self.tools.owners.items() if name in event.tools):
            if server.connection and (text := server.connection.instructions.strip()):
                event.system.append(f'The MCP server "{server.name}" says of its tools:\n{text[:LONGEST_DESCRIPTION]}')

    async def _before_run(self, _: object, ctx: Context) -> None:
        for server in await self.wait():
            ctx.ui.notify(f'MCP server "{server.name}" is still starting; its tools are added when it is ready.')

    async def _clean_up(self, event: Cleanup, ctx: Context) -> None:
        if event.reason in ("restart", "disable"):
            await asyncio.gather(*(server.close() for server in self.all.values()))

    def _warn(self, problems: list[str]) -> None:
        for problem in problems:
            self._pi.context.ui.notify(problem, "warning")
