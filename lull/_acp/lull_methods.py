"""The `_lull/...` methods, which offer what the protocol itself has no words for."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from lull._acp.client_session import ClientSession
from lull._acp.stored_sessions import StoredSessions
from lull._json import to_json
from lull_extensions.subscriptions import event_class
from lull_runtime.errors import SetupError
from lull_runtime.events import EVENTS, DeliverAs
from lull_runtime.messages import Json


class Method(NamedTuple):
    """How the server answers one method."""

    scope: str | None  # `None` if it needs none, or if the session checks it
    params: type[BaseModel]
    handler: Callable[[Any, Any], Awaitable[Json]]


class Params(BaseModel):
    """The base of all parameters: their names are in camel case, and an unknown one is an error."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, defer_build=True)
    meta: Any = Field(None, alias="_meta")


class ListParams(Params):
    """Which folder's sessions to list, and from where on."""

    cwd: str | None = None
    cursor: str | None = None


class SessionParams(Params):
    """Names an open session. The handler of a method with such parameters is given that `ClientSession`."""

    session_id: str


class StateParams(SessionParams):
    """Names one session state of an extension."""

    extension: str
    namespace: str


class PatchParams(StateParams):
    """The fields to set in a state."""

    changes: Json


class SendParams(SessionParams):
    """The arguments of `pi.send_message`."""

    text: str
    deliver_as: DeliverAs = "next_run"
    wake: bool = False
    id: str | None = None
    metadata: Any = None
    placement: Literal["before", "after"] = "before"
    ttl: float | None = None
    if_idle: bool = False
    display: bool = True


class CancelParams(SessionParams):
    """Names a message that is still pending."""

    id: str


class SubscribeParams(SessionParams):
    """The names of the events to send; `None` for all."""

    events: list[str] | None = None


async def _list_sessions(stored: StoredSessions, params: ListParams) -> Json:
    page = await asyncio.to_thread(stored.page, params.cwd, params.cursor)
    result = {"sessions": to_json(page.sessions)}
    if page.next_cursor:
        result["nextCursor"] = page.next_cursor
    return result


async def _status(opened: ClientSession, params: SessionParams) -> Json:
    session = opened.session
    return {
        "current": to_json({"id": session.id, "path": session.path, "name": session.name}),
        "idle": session.is_idle,
        "reasons": session.status(),
        "pending": to_json(session.pending_messages()),
    }


async def _get_state(opened: ClientSession, params: StateParams) -> Json:
    return {"value": opened.session.get_state(params.extension, params.namespace)}


async def _patch_state(opened: ClientSession, params: PatchParams) -> Json:
    return {"value": opened.session.patch_state(params.extension, params.namespace, params.changes)}


async def _list_ui(opened: ClientSession, params: SessionParams) -> Json:
    return {"items": to_json(opened.session.ui_items())}


async def _list_extensions(opened: ClientSession, params: SessionParams) -> Json:
    return {"extensions": to_json(opened.session.extensions())}


async def _list_tools(opened: ClientSession, params: SessionParams) -> Json:
    return {"tools": to_json(opened.session.tools())}


async def _send_message(opened: ClientSession, params: SendParams) -> Json:
    arguments = params.model_dump(exclude={"session_id", "meta"})
    admission = await opened.session.api.send_message(**arguments)
    return {"id": admission.id, "enqueued": admission.enqueued}


async def _cancel_message(opened: ClientSession, params: CancelParams) -> Json:
    return {"cancelled": await opened.session.api.cancel_message(params.id)}


async def _get_context(opened: ClientSession, params: SessionParams) -> Json:
    request = opened.session.model_context()
    return {
        "model": request.model.name,
        "system": request.system,
        "messages": to_json(request.messages),
        "tools": to_json(request.tools),
        "thinking": request.thinking,
        "usage": to_json(opened.session.context_usage()),
    }


async def _subscribe(opened: ClientSession, params: SubscribeParams) -> Json:
    names = params.events
    if names is None:
        names = [name for name, event in EVENTS.items() if event.category == "notice"]
    for name in names:
        if event_class(name).category != "notice":
            raise SetupError(f'"{name}" is not a notice, so only an extension can handle it')
    opened.subscribed_events = frozenset(names)
    return {"events": sorted(opened.subscribed_events)}


LULL_METHODS = {
    "_lull/sessions/list": Method("read", ListParams, _list_sessions),
    "_lull/session/status": Method("read", SessionParams, _status),
    "_lull/state/get": Method("read", StateParams, _get_state),
    "_lull/state/patch": Method(None, PatchParams, _patch_state),  # each state names the scope for its patches
    "_lull/ui/list": Method("read", SessionParams, _list_ui),
    "_lull/extensions/list": Method("read", SessionParams, _list_extensions),
    "_lull/tools/list": Method("read", SessionParams, _list_tools),
    "_lull/messages/send": Method("write", SendParams, _send_message),
    "_lull/messages/cancel": Method("write", CancelParams, _cancel_message),
    "_lull/context/get": Method("read", SessionParams, _get_context),
    "_lull/events/subscribe": Method("read", SubscribeParams, _subscribe),
}
