"""The `_lull/...` methods: what the protocol itself has no words for."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from lull._acp.client_session import Client, Link
from lull._json import to_json
from lull_extensions.subscriptions import event_class
from lull_runtime.errors import SetupError
from lull_runtime.events import EVENTS, DeliverAs
from lull_runtime.messages import Json


class Params(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, defer_build=True)
    meta: Any = Field(None, alias="_meta")


class Page(Params):
    cwd: str | None = None
    cursor: str | None = None


class InSession(Params):
    session_id: str


class State(InSession):
    extension: str
    namespace: str


class Patch(State):
    changes: Json


class Message(InSession):
    text: str
    deliver_as: DeliverAs = "next_run"
    wake: bool = False
    id: str | None = None
    metadata: Any = None
    placement: Literal["before", "after"] = "before"
    ttl: float | None = None
    if_idle: bool = False
    display: bool = True


class MessageId(InSession):
    id: str


class Subscription(InSession):
    events: list[str] | None = None


async def list_sessions(client: Client, params: Page) -> Json:
    sessions, cursor = await asyncio.to_thread(client.directory.page, params.cwd, params.cursor)
    return {"sessions": to_json(sessions), **({"nextCursor": cursor} if cursor else {})}


async def status(link: Link, params: InSession) -> Json:
    session = link.session
    return {
        "current": to_json({"id": session.id, "path": session.path, "name": session.name}),
        "idle": session.is_idle,
        "reasons": session.status(),
        "pending": to_json(session.pending_messages()),
    }


async def get_state(link: Link, params: State) -> Json:
    return {"value": link.session.get_state(params.extension, params.namespace)}


async def patch_state(link: Link, params: Patch) -> Json:
    return {"value": link.session.patch_state(params.extension, params.namespace, params.changes)}


async def list_ui(link: Link, params: InSession) -> Json:
    return {"items": to_json(link.session.ui_items())}


async def list_extensions(link: Link, params: InSession) -> Json:
    return {"extensions": to_json(link.session.extensions())}


async def list_tools(link: Link, params: InSession) -> Json:
    return {"tools": to_json(link.session.tools())}


async def send_message(link: Link, params: Message) -> Json:
    admission = await link.session.api.send_message(**params.model_dump(exclude={"session_id", "meta"}))
    return {"id": admission.id, "enqueued": admission.enqueued}


async def cancel_message(link: Link, params: MessageId) -> Json:
    return {"cancelled": await link.session.api.cancel_message(params.id)}


async def get_context(link: Link, params: InSession) -> Json:
    request = link.session.model_context()
    parts = {name: to_json(getattr(request, name)) for name in ("system", "messages", "tools", "thinking")}
    return {"model": request.model.name, **parts, "usage": to_json(link.session.context_usage())}


async def subscribe(link: Link, params: Subscription) -> Json:
    notices = [name for name, kind in EVENTS.items() if kind.category == "notice"]
    for name in params.events or ():
        if event_class(name).category != "notice":
            raise SetupError(f'"{name}" is not a notice, so only an extension can handle it')
    link.subscribed = frozenset(notices if params.events is None else params.events)
    return {"events": sorted(link.subscribed)}


# With each, its scope and its parameters. A state names its own scope for patches.
METHODS: dict[str, tuple[str | None, type[Params], Callable[[Any, Any], Awaitable[Json]]]] = {
    "_lull/sessions/list": ("read", Page, list_sessions),
    "_lull/session/status": ("read", InSession, status),
    "_lull/state/get": ("read", State, get_state),
    "_lull/state/patch": (None, Patch, patch_state),
    "_lull/ui/list": ("read", InSession, list_ui),
    "_lull/extensions/list": ("read", InSession, list_extensions),
    "_lull/tools/list": ("read", InSession, list_tools),
    "_lull/messages/send": ("write", Message, send_message),
    "_lull/messages/cancel": ("write", MessageId, cancel_message),
    "_lull/context/get": ("read", InSession, get_context),
    "_lull/events/subscribe": ("read", Subscription, subscribe),
}
