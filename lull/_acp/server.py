"""Answers the client's requests, and keeps its sessions."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from acp.connection import Connection
from pydantic import BaseModel, ValidationError

from acp import RequestError, schema
from lull import __version__
from lull._acp import session_state as controls
from lull._acp.client_session import INTERNAL_ERROR, Client, Link
from lull._acp.lull_methods import METHODS, InSession
from lull._acp.mcp_servers import read_servers
from lull._acp.stored_sessions import Directory, folder
from lull._acp.transport import Reply, Wire
from lull._process import event_loop
from lull._process.console import DONE, FAILED, print_error
from lull_extensions.commands import check_scopes
from lull_extensions.options import Options
from lull_extensions.state import explain
from lull_runtime import errors
from lull_runtime.errors import LullError, NotFoundError, NotPermittedError, SessionBusyError, SetupError, suggest
from lull_runtime.messages import Json
from lull_runtime.system.paths import Paths

PROTOCOL_VERSION = 1  # not the SDK's constant: a newer SDK does not make Lull speak a newer version
LAST_ANSWERS_SECONDS = 5.0
UNKNOWN_METHOD, INVALID_PARAMS = -32601, -32602
_CODES: dict[type[LullError], int] = {
    errors.NoModelError: -32000,
    NotFoundError: -32002,
    NotPermittedError: -31001,  # JSON-RPC and the protocol reserve -32768 to -32000
    SessionBusyError: -31002,
    errors.SessionLockedError: -31002,
    errors.StorageError: INTERNAL_ERROR,
}
Opening = schema.NewSessionRequest | schema.LoadSessionRequest | schema.ResumeSessionRequest


async def serve(options: Options) -> int:
    """Until the client closes its end, or a signal comes."""
    if options.session or options.fork or options.continue_last:
        raise SetupError("with --mode acp the client chooses the sessions; leave out --continue, --session and --fork")
    try:
        check_scopes(options.scopes)
    except LullError as error:
        raise SetupError(f"--scopes: {error}") from None
    if os.isatty(0):
        print_error("waiting for an editor's messages; --mode acp belongs in an editor's settings, and Ctrl+D ends it")
    loop = asyncio.get_running_loop()
    status: asyncio.Future[int] = loop.create_future()

    def stop(code: int) -> None:
        if not status.done():
            status.set_result(code)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop, 128 + number)
    server = Server(options, Wire(lambda: stop(FAILED)))
    event_loop.resume_garbage_collection()
    listening = asyncio.create_task(server.client.connection.main_loop())
    listening.add_done_callback(lambda task: stop(FAILED if task.cancelled() or task.exception() else DONE))
    try:
        return await status
    finally:
        listening.cancel()
        await server.shut_down()


class Server:
    def __init__(self, options: Options, wire: Wire) -> None:
        # Each session has a folder of its own, but -e was typed in this one.
        given = [os.path.abspath(os.path.expanduser(e)) if isinstance(e, str) else e for e in options.extensions]
        self._options = replace(options, extensions=given)
        self._links: dict[str, Link] = {}
        connection = Connection(self._handle, wire, listening=False)
        self.client = Client(wire, connection, Directory(Paths.locate(options.home)), options.scopes)
        # The SDK's router would let a key of `_meta` replace a parameter, so requests come here whole.
        self._requests: dict[str, tuple[str | None, type[BaseModel], Callable[[Any, Json], Awaitable[Json]]]] = {
            "initialize": (None, schema.InitializeRequest, self._initialize),
            "authenticate": (None, schema.AuthenticateRequest, self._authenticate),
            "session/new": (None, schema.NewSessionRequest, self._new),
            "session/load": ("read", schema.LoadSessionRequest, self._load),
            "session/resume": ("read", schema.ResumeSessionRequest, self._load),
            "session/list": ("read", schema.ListSessionsRequest, self._list),
            "session/close": (None, schema.CloseSessionRequest, self._close),
            "session/prompt": (None, schema.PromptRequest, self._prompt),
            "session/cancel": (None, schema.CancelNotification, self._cancel),
            "session/set_mode": (None, schema.SetSessionModeRequest, self._set_mode),
            "session/set_config_option": (None, schema.SetSessionConfigOptionSelectRequest, self._set_option),
        }

    async def shut_down(self) -> None:
        await self._close_all()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.client.wire.answered.wait(), LAST_ANSWERS_SECONDS)
        await self._close_all()  # those that were opening
        await self.client.connection.close()

    async def _close_all(self) -> None:
        for failure in await asyncio.gather(*(link.close() for link in self._links.values()), return_exceptions=True):
            if failure:
                print_error(f"a session did not close cleanly: {failure}")

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if is_notification and method != "session/cancel":
            if method in self._requests or method in METHODS:
                print_error(f"{method} was ignored, as it came without an id")
            return None
        try:
            return await self._answer(method, {} if params is None else params)
        except ValidationError as error:
            raise RequestError(INVALID_PARAMS, f"{method}: {explain(error)}") from None
        except LullError as error:
            if is_notification:
                print_error(f"{method}: {error}")
                return None
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), INVALID_PARAMS)
            raise RequestError(code, str(error)) from None

    async def _answer(self, method: str, params: Any) -> Json:
        if (found := self._requests.get(method) or METHODS.get(method)) is None:
            hint = suggest(method[:100], [*self._requests, *METHODS])
            raise RequestError(UNKNOWN_METHOD, f'unknown method "{method[:100]}"{hint}')
        scope, model, handler = found
        if scope and not self.client.may(scope):
            raise NotPermittedError(f"{method} needs the {scope} scope, which --scopes does not give this client")
        request = model.model_validate(params)
        if method in self._requests:
            return await handler(request, params)
        return await METHODS[method][2](self._link(request) if isinstance(request, InSession) else self.client, request)

    def _link(self, request: Any) -> Link:
        if request.session_id not in self._links:
            raise NotFoundError(f'no open session has the id "{request.session_id}"; use session/new or session/load')
        return self._links[request.session_id]

    async def _initialize(self, request: schema.InitializeRequest, _: Json) -> Json:
        self.client.abilities = request.client_capabilities or schema.ClientCapabilities()
        reads = self.client.may("read")
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "lull", "title": "Lull", "version": __version__},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": reads,
                "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
                "mcpCapabilities": {"http": True, "sse": False},
                "sessionCapabilities": {"close": {}, **({"list": {}, "resume": {}} if reads else {})},
                "_meta": {"lull": {"methods": list(METHODS), "scopes": list(self.client.scopes)}},
            },
        }

    async def _authenticate(self, request: schema.AuthenticateRequest, _: Json) -> Json:
        raise SetupError("Lull has no way to sign in from here; set a provider's key, or run lull and use /login")

    async def _new(self, request: schema.NewSessionRequest, sent: Json) -> Json:
        link = await self._open(request, sent, self._options)
        return Reply({"sessionId": link.id, **link.describe()}, link.release)

    async def _load(self, request: schema.LoadSessionRequest | schema.ResumeSessionRequest, sent: Json) -> Json:
        if (link := self._links.get(request.session_id)) is None:
            path = await asyncio.to_thread(self.client.directory.find, request.session_id)
            if other := next((link for link in self._links.values() if link.session.path == path), None):
                raise SessionBusyError(f"that session is open as {other.id}; go on there, or close it first")
            link = await self._open(request, sent, replace(self._options, session=path))
        if isinstance(request, schema.LoadSessionRequest):
            link.replay()
        return Reply(link.describe(), link.release)

    async def _open(self, request: Opening, sent: Json, options: Options) -> Link:
        for name in ("additionalDirectories", "systemPrompt", "configOptions"):
            if sent.get(name):
                raise SetupError(f"{name} is not among Lull's capabilities; leave it out")
        link = Link(self.client, folder(request.cwd), getattr(request, "session_id", ""))
        await link.open(options, read_servers(request.mcp_servers or [], sent.get("mcpServers")))
        self._links[link.id] = link
        return link

    async def _list(self, request: schema.ListSessionsRequest, _: Json) -> Json:
        directory = self.client.directory
        found, cursor = await asyncio.to_thread(directory.page, request.cwd, request.cursor)
        sessions = [
            {
                "sessionId": info.id,
                "cwd": info.cwd,
                "title": " ".join((info.name or info.first_prompt).split())[:100] or None,
                "updatedAt": datetime.fromtimestamp(info.modified, UTC).isoformat(timespec="seconds"),
            }
            for info in found
            if not info.error
        ]
        return {"sessions": sessions, **({"nextCursor": cursor} if cursor else {})}

    async def _close(self, request: schema.CloseSessionRequest, _: Json) -> Json:
        await self._links.pop(self._link(request).id).close()
        return {}

    async def _prompt(self, request: schema.PromptRequest, _: Json) -> Json:
        return await self._link(request).prompt(request.prompt)

    async def _cancel(self, request: schema.CancelNotification, _: Json) -> Json:
        self._link(request).cancel()
        return {}

    async def _set_mode(self, request: schema.SetSessionModeRequest, _: Json) -> Json:
        await controls.choose((link := self._link(request)).session, "mode", request.mode_id)
        link.sync()
        return {}

    async def _set_option(self, request: schema.SetSessionConfigOptionSelectRequest, _: Json) -> Json:
        await controls.choose((link := self._link(request)).session, request.config_id, request.value)
        link.sync()
        return {"configOptions": controls.options(link.session)}
