"""Turns a session's events, and its stored history, into `session/update` notifications."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lull._acp.content_blocks import call_content, fenced, message_content
from lull._acp.tool_calls import USER_SHELL, CallDescriber
from lull_runtime import events
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    CustomMessage,
    Image,
    Json,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from lull_runtime.storage.entries import Entry
from lull_runtime.system import units
from lull_runtime.system.ids import new_id

USER = "user_message_chunk"
AGENT = "agent_message_chunk"
THOUGHT = "agent_thought_chunk"
# Each update of a call replaces all its content, so live output goes out as its last part only, and not too often.
LIVE_OUTPUT_CHARS = 8_000
LIVE_OUTPUT_SECONDS = 0.1


@dataclass
class _RunningCall:
    """A tool call that the client has been told of, and that has no result yet."""

    name: str
    args: Json
    output: str = ""  # the last part of it
    timer: asyncio.TimerHandle | None = None  # set while some output is yet to be sent


class UpdateSender:
    """Sends the conversation of one session to the client: messages, tool calls and notices."""

    def __init__(self, send: Callable[[Json], object], calls: CallDescriber, *, client_has_notices: bool) -> None:
        self._send = send
        self._calls = calls
        self._client_has_notices = client_has_notices
        self._reply_id = ""
        self._streamed_kinds: set[str] = set()  # the kinds of delta that the current reply has had
        self._running: dict[str, _RunningCall] = {}
        self._uses: Counter[str] = Counter()  # how many calls have had each id

    def shown_id(self, call_id: str) -> str:
        """The client's id for the latest call with this id. Some servers repeat ids, and a client would merge those."""
        if self._uses[call_id] > 1:
            return f"{call_id}~{self._uses[call_id]}"
        return call_id

    def is_running(self, call_id: str, name: str) -> bool:
        """Whether the client shows this very call as in progress."""
        call = self._running.get(call_id)
        return call is not None and call.name == name

    def send(self, kind: str, /, **fields: object) -> None:
        """Send one update."""
        self._send({"sessionUpdate": kind, **fields})

    def send_text(self, text: str) -> None:
        """Send Markdown as a message of the agent's."""
        # The blank lines are for clients that join all chunks, whichever message they belong to.
        self._send_chunk(AGENT, f"\n\n{text}\n\n", new_id())

    def send_notice(self, text: str, level: events.Level = "info", source: str | None = None) -> None:
        """Send a notice, or quoted text to a client that has no notices."""
        text = f"{source}: {text}" if source else text.strip()
        title, _, description = text.partition("\n")
        if not self._client_has_notices or not title:
            lines = text.split("\n") if description else [title]
            self.send_text("\n".join(f"> {line}" for line in lines))
        elif description:
            self.send("notice", severity=level, title=title, description=description)
        else:
            self.send("notice", severity=level, title=title)

    def send_event(self, event: events.Notice) -> None:
        """Send what the client should see of an event, which may be nothing."""
        match event:
            case events.MessageStart(message=AssistantMessage()):
                self._reply_id = new_id()
                self._streamed_kinds = set()
            case events.MessageUpdate() if event.kind != "tool_call":
                self._streamed_kinds.add(event.kind)
                self._send_chunk(AGENT if event.kind == "text" else THOUGHT, event.delta, self._reply_id)
            case events.MessageEnd(message=AssistantMessage() as reply) if "text" not in self._streamed_kinds:
                if reply.text and event.entry_id:
                    self._send_chunk(AGENT, reply.text, self._reply_id)
            case events.MessageEnd(message=CustomMessage() | SummaryMessage()):
                self._send_message(event.message)
            case events.ToolExecutionStart():
                self._start_call(event.call_id, event.name, event.args)
            case events.ToolExecutionUpdate():
                self._add_output(event.call_id, event.delta)
            case events.ToolExecutionEnd():
                self._finish_call(event.result)
            case events.Notification() if event.command:
                self.send_text(fenced(event.text) if "\n" in event.text else event.text)
            case events.Notification():
                self.send_notice(event.text, event.level, event.extension)
            case events.ExtensionError():
                self.send_notice(f"{event.error} (in {event.during})", "error", event.extension)
            case events.Retry():
                self._send_retry(event)
            case events.CompactionStart():
                self.send_notice("Summarising older history.")
            case events.SessionTree():
                self.send_notice("The conversation goes on from another point of its tree.")

    def send_history(self, entries: Iterable[Entry]) -> None:
        """Send stored messages. A stored call that never got a result is shown as failed."""
        really_running = set(self._running)
        self._uses.clear()
        for entry in entries:
            if entry.message:
                self._send_message(entry.message)
        for call_id in self._running.keys() - really_running:
            self._finish_call(ToolResultMessage(call_id, "", (), is_error=True))

    def _send_chunk(self, kind: str, content: str | Text | Image, message_id: str) -> None:
        self.send(kind, content=message_content(content), messageId=message_id)

    def _send_retry(self, retry: events.Retry) -> None:
        delay = units.duration(retry.delay, whole=True)
        text = f"{retry.error}; retry {retry.attempt} of {retry.max_attempts} in {delay}"
        if self._streamed_kinds:  # the protocol cannot take back what the client has drawn
            text += ", which starts the reply again"
        self.send_notice(text, "warning")

    def _send_message(self, message: AnyMessage) -> None:
        """Send a whole message at once."""
        message_id = new_id()
        if isinstance(message, ToolResultMessage):
            self._finish_call(message)
        elif isinstance(message, ShellMessage):
            call = self._calls.started(message_id, USER_SHELL, {"command": message.command})
            status = "completed" if message.exit_code == 0 else "failed"
            self.send("tool_call", **call, status=status, content=[call_content(fenced(message.content))])
        elif isinstance(message, SummaryMessage):
            self._send_chunk(THOUGHT, f"Summary: {message.content}", message_id)
        elif isinstance(message, CustomMessage):
            if message.display:
                self._send_chunk(USER, f"[{message.source}] {message.text}", message_id)
        else:
            speaker = USER if isinstance(message, UserMessage) else AGENT
            for block in message.blocks:
                if isinstance(block, ToolCall):
                    self._start_call(block.id, block.name, block.arguments)
                elif isinstance(block, Thinking):
                    self._send_chunk(THOUGHT, block.text, message_id)
                else:
                    self._send_chunk(speaker, block, message_id)

    def _start_call(self, call_id: str, name: str, args: Json) -> None:
        self._forget_call(call_id)  # a replay of the history can announce a running call again
        self._running[call_id] = _RunningCall(name, args)
        self._uses[call_id] += 1
        self.send("tool_call", **self._calls.started(self.shown_id(call_id), name, args), status="in_progress")

    def _add_output(self, call_id: str, output: str) -> None:
        call = self._running.get(call_id)
        if call is None:
            return
        call.output = (call.output + output)[-LIVE_OUTPUT_CHARS:]
        if call.timer is None:
            call.timer = asyncio.get_running_loop().call_later(LIVE_OUTPUT_SECONDS, self._send_output, call_id)

    def _send_output(self, call_id: str) -> None:
        call = self._running[call_id]
        call.timer = None
        self.send("tool_call_update", toolCallId=self.shown_id(call_id), content=[call_content(fenced(call.output))])

    def _finish_call(self, result: ToolResultMessage) -> None:
        call = self._forget_call(result.call_id)
        if call:
            update = self._calls.finished(result, call.args) | {"toolCallId": self.shown_id(result.call_id)}
            self.send("tool_call_update", **update)

    def _forget_call(self, call_id: str) -> _RunningCall | None:
        call = self._running.pop(call_id, None)
        if call and call.timer:
            call.timer.cancel()
        return call
