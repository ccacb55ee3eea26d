"""One conversation with a server, through the official SDK. Importing this module takes half a second."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import httpx2
from mcp import Client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import CallToolResult, Implementation, Tool, ToolListChangedNotification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from lull import LullError, Process, ToolResult, __version__

from .config import Config
from .program import Log
from .results import convert
from .transports import over_http, over_pipes

MOST_PAGES, MOST_TOOLS = 200, 1_000

# The SDK's log lines quote addresses and what servers send. Each failure that matters is reported, without secrets.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class HandshakeRefused(LullError):
    """It may be a server that knows only the protocol versions that have no handshake."""


class NotReceived(LullError):
    """The server has forgotten this connection, so the call did not run."""


class Connection:
    def __init__(self, config: Config, process: Process | None, log: Log) -> None:
        self.tools: list[Tool] = []
        self.instructions = ""
        self.version = ""
        self.ended = False
        self._config, self._process, self._log = config, process, log
        self._client: Client
        self._why: str | None = None
        self._status = 200  # of the latest HTTP response
        self._stirred = asyncio.Event()  # the list of tools has changed, or the connection has ended

    async def serve(self, on_tools: Callable[[], None], *, handshake: bool) -> None:
        """Connect, and call `on_tools` with each list of tools until the connection ends. Raises LullError."""
        try:
            await self._serve(on_tools, handshake)
        except Exception as error:
            cause = _innermost(error)
            refused = type(cause) is MCPError and handshake and not self.version and self._status in (200, 400, 404)
            raise (HandshakeRefused if refused else LullError)(await self._explain(cause)) from None
        finally:
            self.ended = True

    async def call(self, name: str, args: dict[str, Any], show: Callable[[str], None]) -> ToolResult:
        """Cancelling this tells the server to stop. Raises LullError."""
        seconds, loop = self._config.timeout, asyncio.get_running_loop()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            with suppress(RuntimeError):  # the call has just ended
                deadline.reschedule(loop.time() + seconds)
            count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            show(self._config.scrub(f"{message} ({count})" if message else count))

        try:
            async with asyncio.timeout(seconds) as deadline:
                result: CallToolResult = await self._client.call_tool(name, args, progress_callback=on_progress)
        except SessionNotFoundError:
            self._end("it ended the session")
            raise NotReceived("it ended the session") from None
        except Exception as error:
            why = await self._explain(cause := _innermost(error))
            if isinstance(cause, ConnectionClosedError):
                self._end(why)
            unknown = isinstance(cause, ConnectionClosedError | TimeoutError)
            raise LullError(why + (". Whether the call took effect is unknown." if unknown else "")) from None
        return await asyncio.to_thread(convert, result, self._config.scrub)

    async def _serve(self, on_tools: Callable[[], None], handshake: bool) -> None:
        config, process = self._config, self._process
        client = self._client = Client(
            over_pipes(process, self._log, self._end) if process else over_http(config, self._note_status),
            mode="legacy" if handshake else "auto",
            client_info=Implementation(name="lull", version=__version__),
            message_handler=self._hear,
            validate_tool_results=False,  # a result that misses its own schema is still of use to the model
            cache=None,
        )
        async with asyncio.timeout(config.timeout) as deadline, client:
            deadline.reschedule(None)
            self.version, self.instructions = client.protocol_version, client.instructions or ""
            listening = asyncio.create_task(self._listen())
            try:
                while not self.ended:
                    self._stirred.clear()
                    async with asyncio.timeout(config.timeout):
                        self.tools = await self._list_tools()
                    on_tools()
                    await self._stirred.wait()
                    await asyncio.sleep(0 if self.ended else 0.05)  # changes come in bursts
            finally:
                listening.cancel()
        raise ConnectionClosedError(0, "closed")

    async def _list_tools(self) -> list[Tool]:
        if self._client.server_capabilities.tools is None:
            return []
        tools: dict[str, Tool] = {}
        cursors: list[str | None] = [None]
        for _ in range(MOST_PAGES):
            page = await self._client.list_tools(cursor=cursors[-1])
            tools |= {tool.name: tool for tool in page.tools}
            if len(tools) > MOST_TOOLS:
                raise LullError(f"it lists more than {MOST_TOOLS:,} tools")
            # A cursor may be an empty string, but some servers send that on their last page and then start over.
            if page.next_cursor in cursors:
                return list(tools.values())
            cursors.append(page.next_cursor)
        raise LullError(f"its list of tools did not end after {MOST_PAGES:,} pages")

    async def _listen(self) -> None:
        """The versions without a handshake send changes only to a client that asks for them."""
        tools = self._client.server_capabilities.tools
        if self.version not in MODERN_PROTOCOL_VERSIONS or not (tools and tools.list_changed):
            return
        while not self.ended:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._stirred.set()  # changes from before the subscription are not replayed
                    async for _ in changes:
                        self._stirred.set()
            except SubscriptionLost:
                pass
            except MCPError:
                return
            await asyncio.sleep(5)

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._stirred.set()

    def _note_status(self, status: int) -> None:
        self._status = status

    def _end(self, why: str | None) -> None:
        self.ended, self._why = True, self._why or why
        self._stirred.set()

    async def _explain(self, error: BaseException) -> str:
        if self._process and isinstance(error, ConnectionClosedError) and not self._why:
            await asyncio.wait([self._process.exited], timeout=0.5)
        return " ".join(self._config.scrub(self._cause(error)).split())[:1_000]

    def _cause(self, error: BaseException) -> str:
        config, exited = self._config, self._process and self._process.exited
        if isinstance(error, ConnectionClosedError):
            if self._why:
                return self._why
            if exited and exited.done():
                if (status := exited.result()) in (126, 127) and not self.version:
                    return f'"{config.argv[0]}" could not be run; check that it is installed'
                return f"it exited with status {status}" if status >= 0 else f"it was killed by signal {-status}"
            return self._cause(_innermost(error.__cause__)) if error.__cause__ else "it closed the connection"
        if isinstance(error, TimeoutError | httpx2.TimeoutException):
            return f'it did not answer within {config.timeout:g} s; "timeout" in its configuration sets that'
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return f"its reply breaks the protocol: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        if isinstance(error, MCPError | httpx2.HTTPStatusError) and self._status >= 400:
            phrase = next((known.phrase for known in HTTPStatus if known == self._status), "")
            said = error.message if isinstance(error, MCPError) else phrase
            said = "" if said in (phrase, "Server returned an error response") else f": {said}"
            hints = dict.fromkeys((401, 403), '; check its "headers"') | dict.fromkeys((404, 405), '; check its "url"')
            return f"HTTP {self._status} {phrase}{said}{hints.get(self._status, '')}"
        if isinstance(error, httpx2.ConnectError):
            return f"could not connect: {error}"
        return error.message if isinstance(error, MCPError) else str(error) or type(error).__name__


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
