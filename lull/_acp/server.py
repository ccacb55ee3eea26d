"""The ACP server: answers the client's requests, and keeps its open sessions."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from acp.connection import Connection
from pydantic import ValidationError

from acp import RequestError, schema
from lull import __version__
from lull._acp import error_codes
from lull._acp.client import Client
from lull._acp.client_session import ClientSession
from lull._acp.config_options import describe_options, set_option
from lull._acp.lull_methods import LULL_METHODS, Method, SessionParams
from lull._acp.mcp_servers import read_mcp_servers
from lull._acp.modes import set_mode
from lull._acp.stored_sessions import StoredSessions, absolute_folder
from lull._acp.transport import ResultWithFollowUp, StdioTransport
from lull._process import event_loop
from lull._process.console import DONE, FAILED, print_error
from lull_extensions.options import Options
from lull_extensions.scopes import check_scopes
from lull_extensions.state import explain
from lull_runtime.errors import LullError, NotFoundError, NotPermittedError, SessionBusyError, SetupError, suggest
from lull_runtime.messages import Json
from lull_runtime.storage.session_list import SessionInfo
from lull_runtime.system.paths import Paths
from lull_runtime.system.safe_text import one_line

PROTOCOL_VERSION = 1  # not the SDK's constant: a newer SDK does not make Lull speak a newer version
LAST_ANSWERS_SECONDS = 5.0  # for the requests that are under way when the server ends
TITLE_CHARS = 100
OpeningRequest = schema.NewSessionRequest | schema.LoadSessionRequest | schema.ResumeSessionRequest


async def serve(options: Options) -> int:
    """Serve the client on standard input and output until it closes its end, or a signal comes. Returns the status."""
    _check_options(options)
    if os.isatty(0):
        print_error("waiting for an editor's messages; --mode acp belongs in an editor's settings, and Ctrl+D ends it")
    status: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def stop(exit_status: int) -> None:
        if not status.done():
            status.set_result(exit_status)

    def on_input_ended(task: asyncio.Task[None]) -> None:
        stop(FAILED if task.cancelled() or task.exception() else DONE)

    event_loop.on_stop_signal(stop)
    server = AcpServer(options, StdioTransport(on_broken=lambda: stop(FAILED)))
    event_loop.resume_garbage_collection()
    listening = asyncio.create_task(server.listen())
    listening.add_done_callback(on_input_ended)
    try:
        return await status
    finally:
        listening.cancel()
        await server.shut_down()


def _check_options(options: Options) -> None:
    """Refuse at once what would make every session fail."""
    if options.session or options.fork or options.continue_last:
        raise SetupError("with --mode acp the client chooses the sessions; leave out --continue, --session and --fork")
    try:
        check_scopes(options.scopes)
    except LullError as error:
        raise SetupError(f"--scopes: {error}") from None


class AcpServer:
    """Routes each request of one client to its handler. Every session is opened with the same `options`."""

    def __init__(self, options: Options, transport: StdioTransport) -> None:
        self._options = options
        self._client = Client(transport, Connection(self._handle, transport, listening=False), options.scopes)
        self._stored = StoredSessions(Paths.locate(options.home))
        self._sessions: dict[str, ClientSession] = {}
        # The SDK's own router is not used, as it would let a key of `_meta` replace a parameter.
        # Each of these handlers gets the checked request, and the parameters as they were sent.
        self._protocol_methods = {
            "initialize": Method(None, schema.InitializeRequest, self._initialize),
            "authenticate": Method(None, schema.AuthenticateRequest, self._authenticate),
            "session/new": Method(None, schema.NewSessionRequest, self._new),
            "session/load": Method("read", schema.LoadSessionRequest, self._load),
            "session/resume": Method("read", schema.ResumeSessionRequest, self._load),
            "session/list": Method("read", schema.ListSessionsRequest, self._list),
            "session/close": Method(None, schema.CloseSessionRequest, self._close),
            "session/prompt": Method(None, schema.PromptRequest, self._prompt),
            "session/cancel": Method(None, schema.CancelNotification, self._cancel),
            "session/set_mode": Method(None, schema.SetSessionModeRequest, self._set_mode),
            "session/set_config_option": Method(None, schema.SetSessionConfigOptionSelectRequest, self._set_option),
        }
        self._methods = self._protocol_methods | LULL_METHODS

    async def listen(self) -> None:
        """Answer requests until the client closes its end."""
        await self._client.connection.main_loop()

    async def shut_down(self) -> None:
        """Close every session, and let the requests that are under way get their answers."""
        await self._close_all()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._client.transport.all_answered.wait(), LAST_ANSWERS_SECONDS)
        await self._close_all()  # those that were still opening
        await self._client.connection.close()

    async def _close_all(self) -> None:
        closing = [opened.close() for opened in self._sessions.values()]
        for failure in await asyncio.gather(*closing, return_exceptions=True):
            if failure:
                print_error(f"a session did not close cleanly: {failure}")

    async def _handle(self, name: str, params: Any, is_notification: bool) -> Json | None:
        """Answer one message, turning Lull's errors into the protocol's."""
        if is_notification and name != "session/cancel":
            if name in self._methods:
                print_error(f"{name} was ignored, as it came without an id")
            return None
        try:
            return await self._dispatch(name, {} if params is None else params)
        except ValidationError as error:
            raise RequestError(error_codes.INVALID_PARAMS, f"{name}: {explain(error)}") from None
        except LullError as error:
            if is_notification:
                print_error(f"{name}: {error}")
                return None
            raise RequestError(error_codes.code_for(error), str(error)) from None

    async def _dispatch(self, name: str, params: Any) -> Json:
        method = self._methods.get(name)
        if method is None:
            name = name[:100]
            raise RequestError(error_codes.UNKNOWN_METHOD, f'unknown method "{name}"{suggest(name, self._methods)}')
        if method.scope and not self._client.has_scope(method.scope):
            raise NotPermittedError(f"{name} needs the {method.scope} scope, which --scopes does not give this client")

        request = method.params.model_validate(params)
        if name in self._protocol_methods:
            return await method.handler(request, params)
        if isinstance(request, SessionParams):
            return await method.handler(self._session(request.session_id), request)
        return await method.handler(self._stored, request)

    def _session(self, session_id: str) -> ClientSession:
        if session_id not in self._sessions:
            raise NotFoundError(f'no open session has the id "{session_id}"; use session/new or session/load')
        return self._sessions[session_id]

    async def _initialize(self, request: schema.InitializeRequest, raw: Json) -> Json:
        self._client.capabilities = request.client_capabilities or schema.ClientCapabilities()
        may_read = self._client.has_scope("read")
        session_capabilities: Json = {"close": {}}
        if may_read:
            session_capabilities |= {"list": {}, "resume": {}}
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "lull", "title": "Lull", "version": __version__},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": may_read,
                "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
                "mcpCapabilities": {"http": True, "sse": False},
                "sessionCapabilities": session_capabilities,
                "_meta": {"lull": {"methods": list(LULL_METHODS), "scopes": list(self._client.scopes)}},
            },
        }

    async def _authenticate(self, request: schema.AuthenticateRequest, raw: Json) -> Json:
        raise SetupError("Lull has no way to sign in from here; set a provider's key, or run lull and use /login")

    async def _new(self, request: schema.NewSessionRequest, raw: Json) -> Json:
        opened = await self._open(request, raw, self._options)
        return ResultWithFollowUp({"sessionId": opened.id, **opened.opening_fields()}, opened.start_updates)

    async def _load(self, request: schema.LoadSessionRequest | schema.ResumeSessionRequest, raw: Json) -> Json:
        opened = self._sessions.get(request.session_id)
        if opened is None:
            path = await asyncio.to_thread(self._stored.find, request.session_id)
            for other in self._sessions.values():
                if other.session.path == path:
                    raise SessionBusyError(f"that session is open as {other.id}; go on there, or close it first")
            opened = await self._open(request, raw, replace(self._options, session=path), request.session_id)
        if isinstance(request, schema.LoadSessionRequest):
            opened.send_history()
        return ResultWithFollowUp(opened.opening_fields(), opened.start_updates)

    async def _open(self, request: OpeningRequest, raw: Json, options: Options, session_id: str = "") -> ClientSession:
        for name in ("additionalDirectories", "systemPrompt", "configOptions"):
            if raw.get(name):
                raise SetupError(f"{name} is not among Lull's capabilities; leave it out")
        opened = ClientSession(self._client, self._stored, absolute_folder(request.cwd), session_id)
        await opened.open(options, read_mcp_servers(request.mcp_servers or [], raw.get("mcpServers")))
        self._sessions[opened.id] = opened
        return opened

    async def _list(self, request: schema.ListSessionsRequest, raw: Json) -> Json:
        page = await asyncio.to_thread(self._stored.page, request.cwd, request.cursor)
        result: Json = {"sessions": [_describe_stored(info) for info in page.sessions if not info.error]}
        if page.next_cursor:
            result["nextCursor"] = page.next_cursor
        return result

    async def _close(self, request: schema.CloseSessionRequest, raw: Json) -> Json:
        opened = self._session(request.session_id)
        del self._sessions[opened.id]
        await opened.close()
        return {}

    async def _prompt(self, request: schema.PromptRequest, raw: Json) -> Json:
        return {"stopReason": await self._session(request.session_id).prompt(request.prompt)}

    async def _cancel(self, request: schema.CancelNotification, raw: Json) -> Json:
        self._session(request.session_id).cancel()
        return {}

    async def _set_mode(self, request: schema.SetSessionModeRequest, raw: Json) -> Json:
        opened = self._session(request.session_id)
        await set_mode(opened.session, request.mode_id)
        opened.send_state()
        return {}

    async def _set_option(self, request: schema.SetSessionConfigOptionSelectRequest, raw: Json) -> Json:
        opened = self._session(request.session_id)
        await set_option(opened.session, request.config_id, request.value)
        opened.send_state()
        return {"configOptions": describe_options(opened.session)}


def _describe_stored(info: SessionInfo) -> Json:
    return {
        "sessionId": info.id,
        "cwd": info.cwd,
        "title": one_line(info.name or info.first_prompt, TITLE_CHARS) or None,
        "updatedAt": datetime.fromtimestamp(info.modified, UTC).isoformat(timespec="seconds"),
    }
