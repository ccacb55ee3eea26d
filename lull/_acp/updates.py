"""Turns a session's events, and its stored history, into `session/update` notifications."""

import asyncio
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from lull._acp import tool_calls as calls
from lull_runtime import events
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    CustomMessage,
    Json,
    ShellMessage,
    SummaryMessage,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from lull_runtime.storage.entries import Entry

USER, AGENT, THOUGHT = "user_message_chunk", "agent_message_chunk", "agent_thought_chunk"
# Each update of a call replaces all its content, so live output goes out as a tail, at a pace.
LIVE_CHARS, LIVE_SECONDS = 8_000, 0.1


class Updates:
    def __init__(self, send: Callable[[Json], object], cwd: Path, *, notices: bool) -> None:
        self._send, self._cwd, self._notices = send, cwd, notices
        self._message_id = ""
        self._streamed: set[str] = set()  # the kinds of delta that the current reply has had
        self._tails: dict[str, str] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._calls: dict[str, tuple[str, Json]] = {}  # the name and arguments of each that is running

    def is_running(self, call_id: str, name: str) -> bool:
        return call_id in self._calls and self._calls[call_id][0] == name

    def send(self, kind: str, /, **fields: object) -> None:
        self._send({"sessionUpdate": kind, **fields})

    def say(self, text: str) -> None:
        # For clients that join all chunks, whatever their message.
        self.send(AGENT, content=calls.block(f"\n\n{text}\n\n"), messageId=str(uuid.uuid4()))

    def tell(self, text: str, level: events.Level = "info", source: str | None = None) -> None:
        title, _, rest = f"{source}: {text}".partition("\n") if source else text.strip().partition("\n")
        if self._notices and title:
            self.send("notice", severity=level, title=title, **({"description": rest} if rest else {}))
        else:
            self.say("\n".join(f"> {line}" for line in [title, *(rest.split("\n") if rest else [])]))

    def apply(self, event: events.Notice) -> None:
        match event:
            case events.MessageStart(message=AssistantMessage()):
                self._message_id, self._streamed = str(uuid.uuid4()), set()
            case events.MessageUpdate() if event.kind != "tool_call":
                self._streamed.add(event.kind)
                kind = AGENT if event.kind == "text" else THOUGHT
                self.send(kind, content=calls.block(event.delta), messageId=self._message_id)
            case events.MessageEnd(message=AssistantMessage() as reply) if "text" not in self._streamed:
                if reply.text and event.entry_id:
                    self.send(AGENT, content=calls.block(reply.text), messageId=self._message_id)
            case events.MessageEnd(message=CustomMessage() | SummaryMessage()):
                self._replay(event.message)
            case events.ToolExecutionStart():
                self._start(event.call_id, event.name, event.args)
            case events.ToolExecutionUpdate() if event.call_id in self._calls:
                self._tails[event.call_id] = (self._tails.get(event.call_id, "") + event.delta)[-LIVE_CHARS:]
                if event.call_id not in self._timers:
                    timer = asyncio.get_running_loop().call_later(LIVE_SECONDS, self._show_tail, event.call_id)
                    self._timers[event.call_id] = timer
            case events.ToolExecutionEnd():
                self._finish(event.result)
            case events.Notification() if event.command:
                self.say(calls.fenced(event.text) if "\n" in event.text else event.text)
            case events.Notification():
                self.tell(event.text, event.level, event.extension)
            case events.ExtensionError():
                self.tell(f"{event.error} (in {event.during})", "error", event.extension)
            case events.Retry():
                retry = f"retry {event.attempt} of {event.max_attempts} in {event.delay:.0f} s"
                self.tell(
                    f"{event.error}; {retry}" + ", which starts the reply again" * bool(self._streamed), "warning"
                )
            case events.CompactionStart():
                self.tell("Summarising older history.")
            case events.SessionTree():
                self.tell("The conversation goes on from another point of its tree.")

    def replay(self, entries: Iterable[Entry]) -> None:
        running = dict(self._calls)
        for entry in entries:
            if entry.message:
                self._replay(entry.message)
        for call_id in self._calls.keys() - running.keys():
            self._finish(ToolResultMessage(call_id, "", (), is_error=True))

    def _replay(self, message: AnyMessage) -> None:
        message_id = str(uuid.uuid4())
        if isinstance(message, ToolResultMessage):
            self._finish(message)
        elif isinstance(message, ShellMessage):
            call = calls.describe(message_id, "!", {"command": message.command}, self._cwd)
            status = "completed" if message.exit_code == 0 else "failed"
            self.send("tool_call", **call, status=status, content=[calls.shown(calls.fenced(message.content))])
        elif isinstance(message, SummaryMessage):
            self.send(THOUGHT, content=calls.block(f"Summary: {message.content}"), messageId=message_id)
        elif isinstance(message, CustomMessage):
            if message.display:
                self.send(USER, content=calls.block(f"[{message.source}] {message.text}"), messageId=message_id)
        else:
            for part in message.blocks:
                if isinstance(part, ToolCall):
                    self._start(part.id, part.name, part.arguments)
                elif isinstance(part, Thinking):
                    self.send(THOUGHT, content=calls.block(part.text), messageId=message_id)
                else:
                    kind = USER if isinstance(message, UserMessage) else AGENT
                    self.send(kind, content=calls.block(part), messageId=message_id)

    def _start(self, call_id: str, name: str, args: Json) -> None:
        self._calls[call_id] = name, args
        self.send("tool_call", **calls.describe(call_id, name, args, self._cwd), status="in_progress")

    def _show_tail(self, call_id: str) -> None:
        del self._timers[call_id]
        self.send("tool_call_update", toolCallId=call_id, content=[calls.shown(calls.fenced(self._tails[call_id]))])

    def _finish(self, result: ToolResultMessage) -> None:
        self._tails.pop(result.call_id, None)
        if timer := self._timers.pop(result.call_id, None):
            timer.cancel()
        if call := self._calls.pop(result.call_id, None):
            self.send("tool_call_update", **calls.finished(result, call[1], self._cwd))
