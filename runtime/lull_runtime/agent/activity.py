"""What a session is doing or waiting for, as data. The sentence that users read is derived from it here."""

from dataclasses import field
from typing import Literal

from lull_runtime.immutable import immutable
from lull_runtime.messages import ToolCall
from lull_runtime.system.units import duration

ActivityKind = Literal[
    "starting_run",
    "request",
    "retry",
    "tools",
    "ending_run",
    "settling",
    "heartbeat",
    "compacting",
    "summarising_branch",
    "new_session",
    "switching_session",
    "forking",
    "navigating",
    "reloading",
    "admitting_prompt",
    "admitting_message",
    "queued_messages",
    "continuation",
    "starting_shell",
    "shell",
    "recording_shell",
    "event_handlers",
    "extension_code",
    "command",
    "dialog",
    "idle_callback",
    "waiting_callback",
]

_SENTENCES: dict[ActivityKind, str] = {
    "starting_run": "starting a run",
    "request": "waiting for {name}",
    "retry": "waiting {wait} for retry {count} of {limit}",
    "tools": "running {name}",
    "ending_run": "ending the run",
    "settling": "settling",
    "heartbeat": "a heartbeat",
    "compacting": "compacting",
    "summarising_branch": "summarising the branch",
    "new_session": "starting a new session",
    "switching_session": "opening a session",
    "forking": "forking the session",
    "navigating": "moving in the tree",
    "reloading": "reloading",
    "admitting_prompt": "admitting a prompt",
    "admitting_message": "admitting a message from {extension}",
    "queued_messages": "{count} queued messages",
    "continuation": "a continuation from {extension} in {wait}",
    "starting_shell": "starting a command",
    "shell": "running !{name}",
    "recording_shell": "recording a command's output",
    "event_handlers": "handlers of {name}",
    "extension_code": "{name} of {extension}",
    "command": "the command {name}",
    "dialog": "waiting for {name}",
    "idle_callback": "running {name}",
    "waiting_callback": "{name} waits for its turn",
}


@immutable
class Activity:
    """One reason why a session is not idle. Code tests `kind` and the fields; `text` is only for display."""

    kind: ActivityKind
    name: str = ""  # of the model, tools, command, event, dialog, callback or piece of extension code
    extension: str | None = None  # whose code or message it is
    count: int = 0  # of queued messages, or which retry this is
    limit: int = 0  # of retries
    seconds: float = 0.0  # until the retry or the continuation
    calls: tuple[ToolCall, ...] = field(default=(), repr=False, compare=False)  # of the tools that are running

    @property
    def text(self) -> str:
        """The activity in words, such as "waiting 4 s for retry 2 of 5"."""
        if self.kind == "queued_messages" and self.count == 1:
            return "1 queued message"
        wait = duration(round(self.seconds, 0), whole=True)
        return _SENTENCES[self.kind].format(wait=wait, **vars(self))
