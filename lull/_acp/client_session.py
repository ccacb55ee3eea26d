"""One of the client's sessions. Its id stays the same whichever Lull session is current behind it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from acp.connection import Connection

from acp import RequestError, schema
from lull._acp import session_state as controls
from lull._acp.dialogs import ClientDialogs
from lull._acp.mcp_servers import adding
from lull._acp.prompt_content import read_prompt
from lull._acp.stored_sessions import Directory
from lull._acp.transport import Wire
from lull._acp.updates import Updates
from lull._json import to_json
from lull._process.sessions import create_process_session
from lull_extensions.options import Options
from lull_extensions.session import Session
from lull_runtime import events
from lull_runtime.errors import LullError, NoModelError, SetupError
from lull_runtime.messages import AssistantMessage, Json

INTERNAL_ERROR = -32603
_STOP_REASONS = {"aborted": "cancelled", "step_limit": "max_turn_requests", "cost_limit": "max_turn_requests"}


@dataclass
class Client:
    wire: Wire
    connection: Connection
    directory: Directory
    scopes: Sequence[str]
    abilities: schema.ClientCapabilities = field(default_factory=schema.ClientCapabilities)

    def may(self, scope: str) -> bool:
        return "admin" in self.scopes or scope in self.scopes


class Link:
    session: Session

    def __init__(self, client: Client, cwd: Path, session_id: str = "") -> None:
        self.id, self._client, self._cwd = session_id, client, cwd
        notices = client.abilities.session is not None and client.abilities.session.notices is not None
        self.updates = Updates(self._update, cwd, notices=notices)
        self.subscribed: frozenset[str] = frozenset()
        self._held: list[Json] | None = []  # until the client has had the response that opens the session
        self._told: dict[str, Json] = {}
        self._cancels = 0
        self._reloading = False
        self._stop_watching: Callable[[], None] = lambda: None

    async def open(self, options: Options, servers: dict[str, Json]) -> None:
        client = self._client
        forms = client.abilities.elicitation is not None and client.abilities.elicitation.form is not None
        dialogs = ClientDialogs(self._ask, self.updates, self._cwd, forms=forms) if client.may("approve") else None
        extensions = [*options.extensions, *([adding(servers)] if servers and client.may("admin") else [])]
        opened = await create_process_session(replace(options, cwd=self._cwd, extensions=extensions), dialogs)
        self.session = session = opened
        self.id = self.id or session.id
        session.listen(self._hear)
        try:
            await session.start()
            if session.words:
                raise SetupError(f'--mode acp takes its prompts from the client; leave out "{session.words[0]}"')
        except BaseException:
            await session.close()
            raise
        unused = f"The client's MCP servers ({', '.join(servers)}) are not used"
        if servers and not client.may("admin"):
            session.notify(f"{unused}: that needs the admin scope, which --scopes does not give it.", "warning")
        elif servers and not any(info.id == "mcp" and info.state == "loaded" for info in session.extensions()):
            session.notify(f"{unused}: the mcp extension is off.", "warning")

    def replay(self) -> None:
        """The history goes out at once, ahead of all that is held."""
        held, self._held = self._held, None
        self.updates.replay(self.session.branch())
        self._held = held

    def describe(self) -> Json:
        """For the response that opens the session."""
        state = controls.state(self.session)
        self._told = {kind: state[kind] for kind in ("current_mode_update", "config_option_update") if kind in state}
        modes = controls.modes(self.session)
        return {**state["config_option_update"], **({"modes": modes} if modes else {})}

    def release(self) -> None:
        held, self._held = self._held or [], None
        for update in held:
            self._update(update)
        self._stop_watching()
        self._stop_watching = self.session.watch(self.sync)
        self.sync()

    def sync(self) -> None:
        self._reloading = self._reloading and not (self.session.is_idle or self.session.is_running)
        if self._reloading:  # commands and modes are gone only for the moment
            return
        for kind, fields in controls.state(self.session).items():
            if self._told.get(kind, controls.BLANK.get(kind)) != fields:
                self._told[kind] = fields
                self.updates.send(kind, **fields)
        if self._told.get("cards", {}) != (cards := controls.cards(self.session)):
            for key, text in cards.items():
                if self._told.get("cards", {}).get(key) != text:
                    self.updates.say(text)
            self._told["cards"] = cards

    async def prompt(self, blocks: Sequence[object]) -> Json:
        session, cancels = self.session, self._cancels
        failed = cut_off = False

        def observe(event: events.Notice) -> None:
            nonlocal failed, cut_off
            if isinstance(event, events.AgentEnd):
                failed = event.outcome == "error"
            elif isinstance(event, events.MessageEnd) and isinstance(event.message, AssistantMessage):
                cut_off = event.message.stop_reason == "length"

        plain = all(isinstance(block, schema.TextContentBlock) for block in blocks)
        prompt = read_prompt(blocks) if plain else await asyncio.to_thread(read_prompt, blocks)
        if session.model is None:
            with suppress(NoModelError):  # the user may have stored a key since
                await session.set_model("")
        if cancels != self._cancels:
            return {"stopReason": "cancelled"}
        stop_observing = session.listen(observe)
        try:
            result = await session.prompt(prompt.text, images=prompt.images, literal=prompt.literal)
        except asyncio.CancelledError:
            self.cancel()
            raise
        except LullError:
            if cancels == self._cancels:
                raise
        finally:
            stop_observing()
        self.sync()
        if cancels != self._cancels:  # the protocol wants this answer, whatever the abort made fail
            return {"stopReason": "cancelled"}
        if failed and result.outcome == "error":  # a failed command has said why already
            raise RequestError(INTERNAL_ERROR, result.error or "the run failed")
        return {"stopReason": _STOP_REASONS.get(result.outcome, "max_tokens" if cut_off else "end_turn")}

    def cancel(self) -> None:
        if self._client.may("write"):
            self._cancels += 1
            self.session.abort()
        else:
            self.updates.tell("Cancelling needs the write scope, which --scopes does not give this client.", "error")

    async def close(self) -> None:
        self._cancels += 1
        self._stop_watching()
        await self.session.close()

    def _hear(self, event: events.Notice) -> None:
        if event.type in self.subscribed:
            self._client.wire.notify("_lull/event", {"sessionId": self.id, "event": to_json(event)})
        self.updates.apply(event)
        if isinstance(event, events.SessionShutdown) and event.reason == "reload":
            self._reloading = True
        if isinstance(event, events.SessionStart) and event.reason != "reload":
            self._follow(event)
        if isinstance(event, events.TurnEnd | events.SessionCompact | events.SessionStart) and self.session.model:
            self.updates.send("usage_update", **controls.usage(self.session))

    def _follow(self, event: events.SessionStart) -> None:
        if event.reason != "startup":
            where = {"new": "a new session", "fork": "a fork"}.get(event.reason, "another session")
            self.updates.tell(f"The conversation goes on in {where}, {event.session_id}.")
        try:
            if self.session.path:
                self._client.directory.move(self.id, event.session_id)
        except LullError as error:
            self.updates.tell(f"{error}; to come back here later, load {event.session_id}", "warning")

    def _update(self, update: Json) -> None:
        if self._held is None:
            self._client.wire.notify("session/update", {"sessionId": self.id, "update": update})
        else:
            self._held.append(update)

    async def _ask(self, method: str, params: Json) -> Any:
        if self._held is not None:
            raise LullError("the client cannot be asked until the session has opened")
        return await self._client.connection.send_request(method, {"sessionId": self.id, **params})
