"""One connection to a server, through the official SDK. Importing this module takes half a second."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx2
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, Challenge
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import (
    METHOD_NOT_FOUND,
    ElicitRequestParams,
    ElicitResult,
    Implementation,
    Prompt,
    PromptListChangedNotification,
    ResourceListChangedNotification,
    Tool,
    ToolListChangedNotification,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from lull import LullError, Process, ToolResult, __version__, one_line

from .config import ServerConfig
from .deadlines import Deadlines
from .failures import describe_failure
from .listings import MAX_ITEMS, list_all, repair_tools
from .program import ErrorLog
from .results import from_prompt, from_resource, to_tool_result
from .transports import Streams, over_http, over_pipes

Item = TypeVar("Item")

_LIST_CHANGES = (ToolListChangedNotification, PromptListChangedNotification, ResourceListChangedNotification)
_MAX_ERROR_CHARACTERS = 1_000
_BURST_SECONDS = 0.05  # changes to the lists come in bursts
_RESUBSCRIBE_SECONDS = 5
_EXTRAS_SECONDS = 10  # for a list of prompts or resources, which the tools wait for
_EXIT_WAIT_SECONDS = 0.5
_COULD_NOT_RUN = (126, 127)  # the exit statuses of a program that cannot be executed or found

# The SDK's log lines quote addresses and what servers send. Each failure that matters is reported, without secrets.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class HandshakeRefused(LullError):
    """The server refused `initialize`. It may know only the protocol versions that have no handshake."""


class CallNotReceived(LullError):
    """The server has forgotten this connection, so the call did not run and can be sent again."""


@dataclass(frozen=True)
class ListedResource:
    """A resource, or a template for the URIs of many."""

    uri: str
    about: str


@dataclass(frozen=True)
class ClientSide:
    """What a connection needs from Lull."""

    auth: httpx2.Auth | None
    elicit: Callable[[ElicitRequestParams], Awaitable[ElicitResult]]
    warn: Callable[[str], None]
    on_challenge: Callable[[Challenge | None], None]  # the server wants a login, and may say with which scopes


class ServerConnection:
    """Talks to a server over the pipes of `process` or, without one, over HTTP. It cannot be used again once ended."""

    def __init__(self, config: ServerConfig, process: Process | None, log: ErrorLog, side: ClientSide) -> None:
        self.tools: list[Tool] = []
        self.prompts: list[Prompt] = []
        self.resources: list[ListedResource] = []
        self.instructions = ""
        self.version = ""  # of the protocol; empty until the server has answered
        self.ended = False
        self._config = config
        self._process = process
        self._log = log
        self._side = side
        self._deadlines = Deadlines(config.timeout)
        self._questions: set[asyncio.Future[ElicitResult]] = set()  # that the user has yet to answer
        self._client: Client
        self._end_reason: str | None = None
        self._http_status = 200  # of the latest response
        self._wake = asyncio.Event()  # a list has changed, or the connection has ended

    async def serve(self, on_lists: Callable[[], None], *, handshake: bool) -> None:
        """Connect, and call `on_lists` after each fetch of its lists. Raises `LullError` when the connection ends."""
        try:
            await self._serve(on_lists, handshake)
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
        async with self._request(may_change_things=True) as restart_time:

            async def on_progress(progress: float, total: float | None, message: str | None) -> None:
                restart_time()
                show_progress(self._config.hide_secrets(_progress_line(progress, total, message)))

            result = await self._client.call_tool(name, args, progress_callback=on_progress)
        return await asyncio.to_thread(to_tool_result, result, self._config.hide_secrets)

    async def read(self, uri: str) -> ToolResult:
        """Read a resource. Raises `LullError`."""
        async with self._request():
            result = await self._client.read_resource(uri)
        return await asyncio.to_thread(from_resource, result)

    async def get_prompt(self, name: str, args: dict[str, str]) -> ToolResult:
        """Fetch a prompt. Raises `LullError`."""
        async with self._request():
            result = await self._client.get_prompt(name, args)
        return await asyncio.to_thread(from_prompt, result)

    @asynccontextmanager
    async def _request(self, *, may_change_things: bool = False) -> AsyncIterator[Callable[[], None]]:
        """Limit the time of a request, and turn its failure into a `LullError`. Yields what restarts the time."""
        try:
            async with self._deadlines.limit() as restart_time:
                yield restart_time
        except asyncio.CancelledError:
            if self._deadlines.is_idle:
                for question in self._questions:
                    question.cancel()
            raise
        except SessionNotFoundError:
            self._end("it ended the session")
            raise CallNotReceived("it ended the session") from None
        except Exception as error:
            cause = _innermost(error)
            message = await self._explain(cause)
            if isinstance(cause, ConnectionClosedError):
                self._end(message)
            if may_change_things and isinstance(cause, ConnectionClosedError | TimeoutError):
                message += ". Whether the call took effect is unknown."
            raise LullError(message) from None

    async def _serve(self, on_lists: Callable[[], None], handshake: bool) -> None:
        self._client = Client(
            self._transport(),
            mode="legacy" if handshake else "auto",
            client_info=Implementation(name="lull", version=__version__),
            message_handler=self._on_message,
            elicitation_callback=self._on_question,
            middleware=[self._repair_reply],
            validate_tool_results=False,  # a result that misses its own schema is still of use to the model
            cache=None,
        )
        async with asyncio.timeout(self._config.timeout) as deadline, self._client:
            deadline.reschedule(None)  # it was for connecting only
            self.version = self._client.protocol_version
            self.instructions = self._client.instructions or ""
            subscription = asyncio.create_task(self._subscribe_to_changes())
            try:
                await self._follow_lists(on_lists)
            finally:
                subscription.cancel()
        raise ConnectionClosedError(0, "closed")

    def _transport(self) -> AbstractAsyncContextManager[Streams]:
        if self._process:
            return over_pipes(self._process, self._log, self._end)
        return over_http(self._config, self._side.auth, self._on_http_status)

    async def _follow_lists(self, on_lists: Callable[[], None]) -> None:
        """Fetch the lists now and after each change, until the connection ends."""
        while not self.ended:
            self._wake.clear()
            async with asyncio.timeout(self._config.timeout):
                self.tools = await self._list_tools()
            await self._list_prompts_and_resources()
            on_lists()
            await self._wake.wait()
            await asyncio.sleep(0 if self.ended else _BURST_SECONDS)

    async def _list_tools(self) -> list[Tool]:
        if self._client.server_capabilities.tools is None:
            return []
        tools = await list_all("tools", self._client.list_tools, lambda page: page.tools)
        if len(tools) > MAX_ITEMS:
            raise LullError(f"it lists more than {MAX_ITEMS:,} tools")
        return list({tool.name: tool for tool in tools}.values())

    async def _list_prompts_and_resources(self) -> None:
        client = self._client
        if client.server_capabilities.prompts is not None:
            self.prompts = await self._list_extras("prompts", client.list_prompts, lambda page: page.prompts)
        if client.server_capabilities.resources is not None:
            resources, templates = await asyncio.gather(
                self._list_extras("resources", client.list_resources, lambda page: page.resources),
                self._list_extras("templates", client.list_resource_templates, lambda page: page.resource_templates),
            )
            listed = [ListedResource(one.uri, one.description or one.name) for one in resources]
            listed += [ListedResource(one.uri_template, one.description or one.name) for one in templates]
            self.resources = list(dict.fromkeys(listed))

    async def _list_extras(
        self, what: str, fetch: Callable[..., Awaitable[Any]], items_of: Callable[[Any], list[Item]]
    ) -> list[Item]:
        """Fetch a list whose failure must not cost the server its tools."""
        try:
            async with asyncio.timeout(min(self._config.timeout, _EXTRAS_SECONDS)):
                items = await list_all(what, fetch, items_of)
        except TimeoutError:
            self._side.warn(f"its {what} are left out: it took too long to list them")
            return []
        except Exception as error:
            cause = _innermost(error)
            if not (isinstance(cause, MCPError) and cause.code == METHOD_NOT_FOUND):
                self._side.warn(f"its {what} are left out: {await self._explain(cause)}")
            return []
        if len(items) > MAX_ITEMS:
            self._side.warn(f"only its first {MAX_ITEMS:,} {what} are listed")
        return items[:MAX_ITEMS]

    async def _repair_reply(self, message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        reply = await send(message)
        if message.method == "tools/list":
            return repair_tools(reply, self._side.warn)
        return reply

    async def _on_question(self, context: object, params: ElicitRequestParams) -> ElicitResult:
        question = asyncio.ensure_future(self._side.elicit(params))
        self._questions.add(question)
        try:
            with self._deadlines.paused():
                await asyncio.wait([question])
        finally:
            self._questions.remove(question)
            question.cancel()
        if question.cancelled():
            return ElicitResult(action="cancel")
        return question.result()

    async def _subscribe_to_changes(self) -> None:
        """Ask to be told when a list changes. The versions with a handshake tell without being asked."""
        if self.version not in MODERN_PROTOCOL_VERSIONS:
            return
        offered = self._client.server_capabilities
        tools = bool(offered.tools and offered.tools.list_changed)
        prompts = bool(offered.prompts and offered.prompts.list_changed)
        resources = bool(offered.resources and offered.resources.list_changed)
        if not (tools or prompts or resources):
            return
        while not self.ended:
            try:
                async with self._client.listen(
                    tools_list_changed=tools, prompts_list_changed=prompts, resources_list_changed=resources
                ) as changes:
                    self._wake.set()  # changes from before the subscription are not replayed
                    async for _ in changes:
                        self._wake.set()
            except SubscriptionLost:
                pass
            except MCPError:
                return
            await asyncio.sleep(_RESUBSCRIBE_SECONDS)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _LIST_CHANGES):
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
        if isinstance(error, AuthorizationRequiredError):
            self._side.on_challenge(error.challenge)
        if self._process and isinstance(error, ConnectionClosedError) and not self._end_reason:
            await asyncio.wait([self._process.exited], timeout=_EXIT_WAIT_SECONDS)  # its status says most
        return one_line(self._config.hide_secrets(self._describe(error)), _MAX_ERROR_CHARACTERS)

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, ConnectionClosedError):
            return self._describe_closing(error)
        return describe_failure(error, self._config, self._http_status)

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
