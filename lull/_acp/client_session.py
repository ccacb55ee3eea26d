"""One session that a client has open: its prompts, its cancelling, and the updates that go to the client."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from acp import RequestError, schema
from lull._acp.client import Client
from lull._acp.dialogs import ClientDialogs
from lull._acp.error_codes import INTERNAL_ERROR
from lull._acp.mcp_servers import extension_adding
from lull._acp.prompt_content import read_prompt
from lull._acp.session_state import StateSender
from lull._acp.stored_sessions import StoredSessions
from lull._acp.tool_calls import CallDescriber
from lull._acp.updates import UpdateSender
from lull._json import to_json
from lull._process.sessions import create_process_session
from lull._prompt import Prompt
from lull_extensions.options import Options
from lull_extensions.session import Session
from lull_runtime import events
from lull_runtime.agent.run_result import RunResult
from lull_runtime.errors import LullError, NoModelError, SetupError
from lull_runtime.messages import AssistantMessage, Json
from lull_runtime.tools.subjects import call_subject

_STOP_REASONS = {"aborted": "cancelled", "step_limit": "max_turn_requests", "cost_limit": "max_turn_requests"}


class ClientSession:
    """A `Session` as the client sees it. Its id stays the same after `/new`, a fork or any other change of session."""

    session: Session  # set by `open`
    _state: StateSender

    def __init__(self, client: Client, stored: StoredSessions, cwd: Path, session_id: str = "") -> None:
        self.id = session_id  # for a new session, `open` sets it
        self.subscribed_events: frozenset[str] = frozenset()
        self._client = client
        self._stored = stored
        self._cwd = cwd
        self._calls = CallDescriber(cwd, self._subject_of, self._label_of)
        self._updates = UpdateSender(self._send_update, self._calls, client_has_notices=client.has_notices)
        # No update may come before the response that opens the session. `None` once that has gone out.
        self._held_updates: list[Json] | None = []
        self._cancel_count = 0
        self._is_reloading = False
        self._stop_watching: Callable[[], None] = lambda: None

    async def open(self, options: Options, mcp_servers: dict[str, Json]) -> None:
        """Create and start the session, with the MCP servers that the client brings."""
        dialogs = None
        if self._client.has_scope("approve"):
            dialogs = ClientDialogs(self._request, self._updates, self._calls, client_has_forms=self._client.has_forms)
        extensions = list(options.extensions)
        if mcp_servers and self._client.has_scope("admin"):
            extensions.append(extension_adding(mcp_servers))

        session = await create_process_session(replace(options, cwd=self._cwd, extensions=extensions), dialogs)
        self.session = session
        self.id = self.id or session.id
        self._state = StateSender(session, self._updates)
        session.listen(self._on_event)
        try:
            await session.start()
            if session.words:
                raise SetupError(f'--mode acp takes its prompts from the client; leave out "{session.words[0]}"')
        except BaseException:
            await session.close()
            raise
        if mcp_servers:
            self._warn_if_unused(mcp_servers)

    def send_history(self) -> None:
        """Send the current branch at once, ahead of the response and of the updates that are held."""
        held = self._held_updates
        self._held_updates = None
        self._updates.send_history(self.session.branch())
        self._held_updates = held

    def opening_fields(self) -> Json:
        """The options and modes for the response that opens the session."""
        return self._state.opening_fields()

    def start_updates(self) -> None:
        """Send the updates that were held, and from now on each as it comes."""
        held = self._held_updates or []
        self._held_updates = None
        for update in held:
            self._send_update(update)
        self._stop_watching()  # an open session can be loaded again
        self._stop_watching = self.session.watch(self.send_state)
        self.send_state()

    def send_state(self) -> None:
        """Send whatever has changed of the commands, options, title, to-do list and cards."""
        if self.session.is_idle or self.session.is_running:
            self._is_reloading = False
        if not self._is_reloading:  # during a reload, commands and modes are gone only for the moment
            self._state.send_changes()

    async def prompt(self, blocks: Sequence[object]) -> str:
        """Run a prompt until the session is at rest. Returns the protocol's stop reason."""
        cancels_before = self._cancel_count

        def was_cancelled() -> bool:
            return self._cancel_count != cancels_before

        prompt = await _read_prompt(blocks)
        if self.session.model is None:
            with suppress(NoModelError):  # the user may have stored a key since
                await self.session.set_model("")
        if was_cancelled():
            return "cancelled"

        ending = _RunEnding()
        stop_listening = self.session.listen(ending.on_event)
        try:
            result = await self.session.prompt(prompt.text, images=prompt.images, literal=prompt.literal)
        except asyncio.CancelledError:
            self.cancel()
            raise
        except LullError:
            if not was_cancelled():
                raise
        finally:
            stop_listening()
        self.send_state()
        if was_cancelled():  # the protocol wants this answer, whatever the abort made fail
            return "cancelled"
        return ending.stop_reason(result)

    def cancel(self) -> None:
        """Stop the run, as Esc does, if the client has the scope."""
        if self._client.has_scope("write"):
            self._cancel_count += 1
            self.session.abort()
        else:
            text = "Cancelling needs the write scope, which --scopes does not give this client."
            self._updates.send_notice(text, "error")

    async def close(self) -> None:
        """Close the session. A prompt that is under way ends as cancelled."""
        self._cancel_count += 1
        self._stop_watching()
        await self.session.close()

    def _warn_if_unused(self, mcp_servers: dict[str, Json]) -> None:
        loaded = [info.id for info in self.session.extensions() if info.state == "loaded"]
        if not self._client.has_scope("admin"):
            cause = "that needs the admin scope, which --scopes does not give it"
        elif "mcp" not in loaded:
            cause = "the mcp extension is off"
        else:
            return
        self.session.notify(f"The client's MCP servers ({', '.join(mcp_servers)}) are not used: {cause}.", "warning")

    def _label_of(self, name: str) -> str:
        tool = self.session.tool(name)
        return tool.label if tool and tool.label else name

    def _subject_of(self, name: str, args: Json) -> str:
        tool = self.session.tool(name)
        if tool is None:  # a !command, or a stored call of a tool that is gone
            return call_subject(name, args)
        return tool.subject(args)

    def _on_event(self, event: events.Notice) -> None:
        if event.type in self.subscribed_events:
            self._client.transport.notify("_lull/event", {"sessionId": self.id, "event": to_json(event)})
        self._updates.send_event(event)
        if isinstance(event, events.SessionShutdown) and event.reason == "reload":
            self._is_reloading = True
        if isinstance(event, events.SessionStart) and event.reason != "reload":
            self._follow_into(event)
        if isinstance(event, events.TurnEnd | events.SessionCompact | events.SessionStart) and self.session.model:
            self._state.send_usage()

    def _follow_into(self, start: events.SessionStart) -> None:
        """Make the client's id stand for the session that has just become the current one."""
        if start.reason != "startup":
            where = {"new": "a new session", "fork": "a fork"}.get(start.reason, "another session")
            self._updates.send_notice(f"The conversation goes on in {where}, {start.session_id}.")
        if self.session.path is None:
            return
        try:
            self._stored.redirect(self.id, start.session_id)
        except LullError as error:
            self._updates.send_notice(f"{error}; to come back here later, load {start.session_id}", "warning")

    def _send_update(self, update: Json) -> None:
        if self._held_updates is None:
            self._client.transport.notify("session/update", {"sessionId": self.id, "update": update})
        else:
            self._held_updates.append(update)

    async def _request(self, method: str, params: Json) -> Any:
        if self._held_updates is not None:
            raise LullError("the client cannot be asked until the session has opened")
        return await self._client.connection.send_request(method, {"sessionId": self.id, **params})


class _RunEnding:
    """Notes how the last run and the last reply of a prompt ended."""

    def __init__(self) -> None:
        self._run_failed = False
        self._reply_cut_off = False

    def on_event(self, event: events.Notice) -> None:
        if isinstance(event, events.AgentEnd):
            self._run_failed = event.outcome == "error"
        elif isinstance(event, events.MessageEnd) and isinstance(event.message, AssistantMessage):
            self._reply_cut_off = event.message.stop_reason == "length"

    def stop_reason(self, result: RunResult) -> str:
        """The protocol's stop reason. A failed run raises instead; a failed command has said why already."""
        if self._run_failed and result.outcome == "error" and not self._reply_cut_off:
            raise RequestError(INTERNAL_ERROR, result.error or "the run failed")
        if result.outcome in _STOP_REASONS:
            return _STOP_REASONS[result.outcome]
        return "max_tokens" if self._reply_cut_off else "end_turn"


async def _read_prompt(blocks: Sequence[object]) -> Prompt:
    if all(isinstance(block, schema.TextContentBlock) for block in blocks):
        return read_prompt(blocks)
    return await asyncio.to_thread(read_prompt, blocks)  # scaling an image would hold up every session
