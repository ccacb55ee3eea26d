"""One configured server: connects in the background, and again when a call finds it gone."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Literal

from lull import ExtensionAPI, LullError, ToolError, ToolResult, match_name, suggest

from .config import ServerConfig
from .program import ErrorLog, start_program
from .tokens import HIDDEN_TOKEN, TokenRedactor

if TYPE_CHECKING:
    from mcp.client.oauth import Challenge
    from mcp_types import Prompt, Tool

    from .connection import ClientSide, ListedResource, ServerConnection
    from .oauth import ServerAuth

ServerState = Literal["starting", "connected", "failed", "disabled"]
_CLOSING_SECONDS = 2.0


class McpServer:
    """A server's state and tools, across its connections. `on_change` is called whenever either changes."""

    def __init__(
        self, pi: ExtensionAPI, config: ServerConfig, tokens: TokenRedactor, on_change: Callable[[], None]
    ) -> None:
        self.config = config
        self.name = config.name
        self.state: ServerState = "disabled"
        self.error = ""
        self.log = ErrorLog()
        self.tools: list[Tool] = []  # kept after a failure, so that requests stay the same and a call can reconnect
        self.prompts: list[Prompt] = []
        self.resources: list[ListedResource] = []
        self.challenge: Challenge | None = None  # from its latest demand for a login
        self.connection: ServerConnection | None = None
        self.task: asyncio.Task[None] | None = None  # runs the program and the connection
        self.not_starting = asyncio.Event()
        self.not_starting.set()
        self._pi = pi
        self._on_change = on_change
        self._tokens = tokens
        self._closed = False
        self._warnings: set[str] = set()

    @property
    def error_with_hint(self) -> str:
        """Why it failed and, if it wrote error output, how to see that."""
        if self.log.text():
            return f"{self.error}; see /mcp log {self.name}"
        return self.error

    @property
    def instructions(self) -> str:
        """What the server says about the use of its tools."""
        if self.connection is None:
            return ""
        return self.connection.instructions.strip()

    def auth(self) -> "ServerAuth | None":
        """What authorizes its requests, if it can have a login."""
        from .oauth import ServerAuth

        if self.config.oauth is None:
            return None
        return ServerAuth(self.config, self._pi.data_dir / "oauth", self._hide_token)

    def connect(self, replacing: "McpServer | None" = None) -> None:
        """Start connecting. The old process ends first, because the new one may need the same port or lock."""
        if self.config.problem:
            self._fail(self.config.problem)
            return
        if self.config.disabled or self._closed:
            return
        self.state = "starting"
        self.error = ""
        self.not_starting.clear()
        previous = replacing.task if replacing else self.task
        # Not pi.spawn, whose tasks end with the session: a server lasts until a reload or the exit.
        self.task = asyncio.create_task(self._run(previous))
        self._on_change()

    async def close(self) -> None:
        """Stop the server for good."""
        self._closed = True
        self.state = "disabled"
        self.error = "it was shut down"
        self.not_starting.set()
        await _stop(self.task)

    async def ask(
        self,
        request: Callable[["ServerConnection"], Awaitable[ToolResult]],
        progress: Callable[[str], None] = lambda text: None,
    ) -> ToolResult:
        """Make a request, reconnecting first if necessary. Raises `ToolError`."""
        if self.config.problem or self.config.disabled:
            raise ToolError(f'MCP server "{self.name}": {self.config.problem or "it is disabled"}')
        from .connection import CallNotReceived

        async def attempt() -> ToolResult:
            connection = await self._require_connection(progress)
            return await request(connection)

        try:
            try:
                return await attempt()
            except CallNotReceived:
                return await attempt()
        except LullError as error:
            raise ToolError(f'MCP server "{self.name}": {error}') from None

    async def _require_connection(self, progress: Callable[[str], None]) -> "ServerConnection":
        is_gone = self.connection is None or self.connection.ended
        if is_gone and self.state != "starting":
            progress(f"Reconnecting to {self.name}")
            self.connect()
        await self.not_starting.wait()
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
            if self._closed or self.task is not asyncio.current_task():
                return  # a newer connection has taken over, or none is wanted
            reason = str(error)
            if not isinstance(error, LullError):
                reason = f"{type(error).__name__}: {error}"
            self._fail(self.config.hide_secrets(reason))

    async def _serve(self, *, handshake: bool) -> None:
        """Run one connection. Returns if the server refuses the handshake, and raises when it ends otherwise."""
        async with AsyncExitStack() as stack:
            process = None
            if self.config.argv:
                process = await stack.enter_async_context(start_program(self._pi, self.config, self.log))
            # The program starts up while the SDK is imported.
            await asyncio.to_thread(importlib.import_module, ".connection", __package__)
            from .connection import HandshakeRefused, ServerConnection

            connection = ServerConnection(self.config, process, self.log, self._client_side())
            with suppress(HandshakeRefused):
                await connection.serve(lambda: self._on_lists(connection), handshake=handshake)

    def _client_side(self) -> "ClientSide":
        from .connection import ClientSide
        from .elicitation import elicit

        def on_challenge(challenge: "Challenge | None") -> None:
            self.challenge = challenge

        auth = self.auth()
        return ClientSide(
            auth=auth.user if auth else None,
            elicit=lambda params: elicit(self._pi.context, self.name, params),
            warn=self._warn_once,
            on_challenge=on_challenge,
        )

    def _hide_token(self, token: str) -> None:
        self.config.secrets[token] = HIDDEN_TOKEN
        self._tokens.add(token)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._pi.context.ui.notify(f'MCP server "{self.name}": {self.config.hide_secrets(text)}', "warning")

    def _on_lists(self, connection: "ServerConnection") -> None:
        self.tools = [tool for tool in connection.tools if self._is_offered(tool.name)]
        self.tools.sort(key=lambda tool: tool.name)
        self.prompts = connection.prompts
        self.resources = connection.resources
        if self.connection is not connection:
            self._warn_of_unmatched_patterns([tool.name for tool in connection.tools])
        self.connection = connection
        self.state = "connected"
        self._on_change()
        self.not_starting.set()

    def _is_offered(self, name: str) -> bool:
        if any(match_name(name, pattern) for pattern in self.config.exclude):
            return False
        if self.config.include is None:
            return True
        return any(match_name(name, pattern) for pattern in self.config.include)

    def _warn_of_unmatched_patterns(self, names: list[str]) -> None:
        included = self.config.include or []
        for pattern in included + self.config.exclude:
            if not any(match_name(name, pattern) for name in names):
                hint = suggest(pattern, names)
                self._pi.context.ui.notify(f'MCP server "{self.name}" has no tool "{pattern}"{hint}', "warning")

    def _fail(self, reason: str) -> None:
        self.state = "failed"
        self.error = reason
        self.not_starting.set()
        self._pi.context.ui.notify(f'MCP server "{self.name}": {self.error_with_hint}', "warning")
        self._on_change()


async def _stop(task: "asyncio.Task[None] | None") -> None:
    if task is None:
        return
    if not task.cancelling():
        task.cancel()
    await asyncio.wait([task], timeout=_CLOSING_SECONDS)
    task.cancel()  # the SDK may still be waiting for the server to confirm the end of the session
