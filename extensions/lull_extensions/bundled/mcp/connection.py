"""One connection to a server, through the official SDK. Importing this module takes half a second."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from http import HTTPStatus
from typing import Any

import httpx2
from mcp import Client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import Implementation, Tool, ToolListChangedNotification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from lull import LullError, Process, ToolResult, __version__, format_duration, one_line

from .config import ServerConfig
from .program import ErrorLog
from .results import to_tool_result
from .transports import Streams, over_http, over_pipes

MAX_PAGES = 200
MAX_TOOLS = 1_000
_MAX_ERROR_CHARACTERS = 1_000
_BURST_SECONDS = 0.05  # changes to the list of tools come in bursts
_RESUBSCRIBE_SECONDS = 5
_EXIT_WAIT_SECONDS = 0.5
_COULD_NOT_RUN = (126, 127)  # the exit statuses of a program that cannot be executed or found
_SDK_DEFAULT_MESSAGE = "Server returned an error response"  # it adds nothing to the status
_HTTP_HINTS = {
    401: '; check its "headers"',
    403: '; check its "headers"',
    404: '; check its "url"',
    405: '; check its "url"',
}

# The SDK's log lines quote addresses and what servers send. Each failure that matters is reported, without secrets.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class HandshakeRefused(LullError):
    """The server refused `initialize`. It may know only the protocol versions that have no handshake."""


class CallNotReceived(LullError):
    """The server has forgotten this connection, so the call did not run and can be sent again."""


class Connection:
    """Talks to a server over the pipes of `process` or, without one, over HTTP. It cannot be used again once ended."""

    def __init__(self, config: ServerConfig, process: Process | None, log: ErrorLog) -> None:
        self.tools: list[Tool] = []
        self.instructions = ""
        self.version = ""  # of the protocol; empty until the server has answered
        self.ended = False
        self._config = config
        self._process = process
        self._log = log
        self._client: Client
        self._end_reason: str | None = None
        self._http_status = 200  # of the latest response
        self._wake = asyncio.Event()  # the list of tools has changed, or the connection has ended

    async def serve(self, on_tools: Callable[[], None], *, handshake: bool) -> None:
        """Connect, and call `on_tools` after each new list of tools. Raises `LullError` when the connection ends."""
        try:
            await self._serve(on_tools, handshake)
        except Exception as error:
            cause = _innermost(error)
            refused = handshake and self._is_refusal_to_start(cause)
            message = await self._explain(cause)
            if refused:
                raise HandshakeRefused(message) from None
            raise LullError(message) from None
        finally:
            self.ended = True

    async def call(self, name: str, args: dict[str, Any], show_progress: Callable[[str], None]) -> ToolResult:
        """Call a tool. Cancelling this tells the server to stop. Raises `LullError`."""
        seconds = self._config.timeout
        loop = asyncio.get_running_loop()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            with suppress(RuntimeError):  # the call has just ended
                deadline.reschedule(loop.time() + seconds)
            show_progress(self._config.hide_secrets(_progress_line(progress, total, message)))

        try:
            async with asyncio.timeout(seconds) as deadline:
                result = await self._client.call_tool(name, args, progress_callback=on_progress)
        except SessionNotFoundError:
            self._end("it ended the session")
            raise CallNotReceived("it ended the session") from None
        except Exception as error:
            cause = _innermost(error)
            message = await self._explain(cause)
            if isinstance(cause, ConnectionClosedError):
                self._end(message)
            if isinstance(cause, ConnectionClosedError | TimeoutError):
                message += ". Whether the call took effect is unknown."
            raise LullError(message) from None
        return await asyncio.to_thread(to_tool_result, result, self._config.hide_secrets)

    async def _serve(self, on_tools: Callable[[], None], handshake: bool) -> None:
        self._client = Client(
            self._transport(),
            mode="legacy" if handshake else "auto",
            client_info=Implementation(name="lull", version=__version__),
            message_handler=self._on_message,
            validate_tool_results=False,  # a result that misses its own schema is still of use to the model
            cache=None,
        )
        async with asyncio.timeout(self._config.timeout) as deadline, self._client:
            deadline.reschedule(None)  # it was for connecting only
            self.version = self._client.protocol_version
            self.instructions = self._client.instructions or ""
            subscription = asyncio.create_task(self._subscribe_to_changes())
            try:
                await self._follow_tools(on_tools)
            finally:
                subscription.cancel()
        raise ConnectionClosedError(0, "closed")

    def _transport(self) -> AbstractAsyncContextManager[Streams]:
        if self._process:
            return over_pipes(self._process, self._log, self._end)
        return over_http(self._config, self._on_http_status)

    async def _follow_tools(self, on_tools: Callable[[], None]) -> None:
        """List the tools now and after each change, until the connection ends."""
        while not self.ended:
            self._wake.clear()
            async with asyncio.timeout(self._config.timeout):
                self.tools = await self._list_tools()
            on_tools()
            await self._wake.wait()
            await asyncio.sleep(0 if self.ended else _BURST_SECONDS)

    async def _list_tools(self) -> list[Tool]:
        if self._client.server_capabilities.tools is None:
            return []
        tools: dict[str, Tool] = {}
        cursors: list[str | None] = [None]
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursors[-1])
            tools |= {tool.name: tool for tool in page.tools}
            if len(tools) > MAX_TOOLS:
                raise LullError(f"it lists more than {MAX_TOOLS:,} tools")
            # A cursor may be an empty string, but some servers send that on their last page and then start over.
            if page.next_cursor in cursors:
                return list(tools.values())
            cursors.append(page.next_cursor)
        raise LullError(f"its list of tools did not end after {MAX_PAGES:,} pages")

    async def _subscribe_to_changes(self) -> None:
        """Ask to be told when the tools change. The versions with a handshake tell without being asked."""
        if self.version not in MODERN_PROTOCOL_VERSIONS:
            return
        capability = self._client.server_capabilities.tools
        if capability is None or not capability.list_changed:
            return
        while not self.ended:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._wake.set()  # changes from before the subscription are not replayed
                    async for _ in changes:
                        self._wake.set()
            except SubscriptionLost:
                pass
            except MCPError:
                return
            await asyncio.sleep(_RESUBSCRIBE_SECONDS)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._wake.set()

    def _on_http_status(self, status: int) -> None:
        self._http_status = status

    def _end(self, reason: str | None) -> None:
        self.ended = True
        self._end_reason = self._end_reason or reason
        self._wake.set()

    def _is_refusal_to_start(self, error: BaseException) -> bool:
        """Whether the server answered the opening message with an error, and did not just fail or deny access."""
        return type(error) is MCPError and not self.version and self._http_status in (200, 400, 404)

    async def _explain(self, error: BaseException) -> str:
        """The cause of a failure as one line for the user, without secrets."""
        if self._process and isinstance(error, ConnectionClosedError) and not self._end_reason:
            await asyncio.wait([self._process.exited], timeout=_EXIT_WAIT_SECONDS)  # its status says most
        return one_line(self._config.hide_secrets(self._describe(error)), _MAX_ERROR_CHARACTERS)

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, ConnectionClosedError):
            return self._describe_closing(error)
        if isinstance(error, TimeoutError | httpx2.TimeoutException):
            limit = format_duration(self._config.timeout)
            return f'it did not answer within {limit}; "timeout" in its configuration sets that'
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            return f"its reply breaks the protocol: {place}: {first['msg']}"
        if isinstance(error, MCPError | httpx2.HTTPStatusError) and self._http_status >= 400:
            return _describe_http_error(self._http_status, error)
        if isinstance(error, httpx2.ConnectError):
            return f"could not connect: {error}"
        if isinstance(error, MCPError):
            return error.message
        return str(error) or type(error).__name__

    def _describe_closing(self, error: ConnectionClosedError) -> str:
        if self._end_reason:
            return self._end_reason
        if self._process and self._process.exited.done():
            status = self._process.exited.result()
            if status in _COULD_NOT_RUN and not self.version:
                return f'"{self._config.argv[0]}" could not be run; check that it is installed'
            if status < 0:
                return f"it was killed by signal {-status}"
            return f"it exited with status {status}"
        if error.__cause__:
            return self._describe(_innermost(error.__cause__))
        return "it closed the connection"


def _describe_http_error(status: int, error: BaseException) -> str:
    try:
        phrase = HTTPStatus(status).phrase
    except ValueError:
        phrase = ""
    text = f"HTTP {status} {phrase}"
    if isinstance(error, MCPError) and error.message not in (phrase, _SDK_DEFAULT_MESSAGE):
        text += f": {error.message}"
    return text + _HTTP_HINTS.get(status, "")


def _progress_line(progress: float, total: float | None, message: str | None) -> str:
    count = f"{progress:g}"
    if total:
        count += f" of {total:g}"
    if message:
        return f"{message} ({count})"
    return count


def _innermost(error: BaseException) -> BaseException:
    """The first real error in the exception groups that the SDK's task groups raise."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
