"""One configured server: connects in the background, and again when a call finds it gone."""

import asyncio
import importlib
from collections.abc import Callable
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal

from lull import ExtensionAPI, LullError, ToolError, ToolResult, suggest

from .config import Config
from .program import Log, run_program

if TYPE_CHECKING:
    from mcp_types import Tool

    from .connection import Connection

_CLOSING_SECONDS = 2.0


class Server:
    def __init__(self, pi: ExtensionAPI, config: Config, on_change: Callable[[], None]) -> None:
        self.config, self.name = config, config.name
        self.state: Literal["starting", "connected", "failed", "disabled"] = "disabled"
        self.error = ""
        self.log = Log()
        self.tools: list[Tool] = []  # kept after a failure, so that requests stay the same and a call can reconnect
        self.connection: Connection | None = None
        self.settled = asyncio.Event()
        self.settled.set()
        self._pi, self._on_change = pi, on_change
        self.task: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def failure(self) -> str:
        return self.error + (f"; see /mcp log {self.name}" if str(self.log) else "")

    def connect(self, replacing: "Server | None" = None) -> None:
        """The old process ends before the new one starts, as they may need the same port or lock."""
        if self.config.problem:
            self._fail(self.config.problem)
        elif not (self.config.disabled or self._closed):
            self.state, self.error = "starting", ""
            self.settled.clear()
            # Not pi.spawn, whose tasks end with the session: a server lasts until a reload or the exit.
            self.task = asyncio.create_task(self._run((replacing or self).task))
            self._on_change()

    async def close(self) -> None:
        self._closed, self.state, self.error = True, "disabled", "it was shut down"
        self.settled.set()
        await _stop(self.task)

    async def call(self, tool: str, args: dict[str, Any], progress: Callable[[str], None]) -> ToolResult:
        from .connection import NotReceived

        try:
            try:
                return await (await self._connected(progress)).call(tool, args, progress)
            except NotReceived:
                return await (await self._connected(progress)).call(tool, args, progress)
        except LullError as error:
            raise ToolError(f'MCP server "{self.name}": {error}') from None

    async def _connected(self, progress: Callable[[str], None]) -> "Connection":
        if self.state != "starting" and (self.connection is None or self.connection.ended):
            progress(f"Reconnecting to {self.name}")
            self.connect()
        await self.settled.wait()
        if self.state != "connected" or self.connection is None:
            raise LullError(f"{self.error}. The call was not sent.")
        return self.connection

    async def _run(self, previous: "asyncio.Task[None] | None") -> None:
        await _stop(previous)
        try:
            # The handshake goes first: some of the servers that need it exit on any other opening message.
            await self._serve(handshake=True)
            await self._serve(handshake=False)
        except Exception as error:
            why = str(error) if isinstance(error, LullError) else f"{type(error).__name__}: {error}"
            if self.task is asyncio.current_task() and not self._closed:
                self._fail(self.config.scrub(why))

    async def _serve(self, *, handshake: bool) -> None:
        """Returns only if the server refuses the handshake."""
        config = self.config
        # The program starts up while the SDK is imported.
        async with run_program(self._pi, config, self.log) if config.argv else nullcontext() as process:
            await asyncio.to_thread(importlib.import_module, ".connection", __package__)
            from .connection import Connection, HandshakeRefused

            connection = Connection(config, process, self.log)
            with suppress(HandshakeRefused):
                await connection.serve(lambda: self._take_tools(connection), handshake=handshake)

    def _take_tools(self, connection: "Connection") -> None:
        def named(tool: "Tool", patterns: list[str]) -> bool:
            return any(fnmatchcase(tool.name, pattern) for pattern in patterns)

        include, exclude = self.config.include, self.config.exclude
        wanted = (tool for tool in connection.tools if (include is None or named(tool, include)))
        self.tools = sorted((tool for tool in wanted if not named(tool, exclude)), key=lambda tool: tool.name)
        if self.connection is not connection:
            for pattern in (*(include or ()), *exclude):
                if not any(named(tool, [pattern]) for tool in connection.tools):
                    near = suggest(pattern, [tool.name for tool in connection.tools])
                    self._pi.context.ui.notify(f'MCP server "{self.name}" has no tool "{pattern}"{near}', "warning")
        self.connection, self.state = connection, "connected"
        self._on_change()
        self.settled.set()

    def _fail(self, why: str) -> None:
        self.state, self.error = "failed", why
        self.settled.set()
        self._pi.context.ui.notify(f'MCP server "{self.name}": {self.failure}', "warning")
        self._on_change()


async def _stop(task: "asyncio.Task[None] | None") -> None:
    if task:
        if not task.cancelling():
            task.cancel()
        await asyncio.wait([task], timeout=_CLOSING_SECONDS)
        task.cancel()  # cuts short a farewell that the server does not answer
