"""Every event, defined once: these classes feed the typing of `pi.on`, the JSON stream and the reference."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Final, Literal, dataclass_transform, get_args

from lull_runtime.errors import suggest
from lull_runtime.immutable import add_fields, immutable
from lull_runtime.messages import AnyMessage, AssistantMessage, Image, Json, Message, Route, ToolResultMessage
from lull_runtime.models import Model, ThinkingLevel, ToolSpec
from lull_runtime.system.confinement import Confinement

Outcome = Literal["done", "aborted", "error", "step_limit", "cost_limit"]
Level = Literal["info", "warning", "error"]
NotificationKind = Literal["text", "markdown", "diff", "cut_off"]
PreviewKind = Literal["text", "command", "diff"]
DeliverAs = Literal["next_run", "steer", "follow_up"]
IdleState = Literal["waiting", "running", "done", "failed", "cancelled", "dropped"]
CompactReason = Literal["manual", "threshold", "overflow"]
RemovalReason = Literal["delivered", "cancelled", "expired", "dropped", "moved", "returned"]
FileFilter = Callable[[Path], str | None]  # returns why the file's text must not be shown, or None
SessionReason = Literal["startup", "new", "resume", "fork", "reload", "exit"]

EVENTS: dict[str, type["Event"]] = {}


class Event:
    """The base of all events. A subclass with a `name` is registered, and is read-only save for `writable`."""

    type: ClassVar[str]
    category: ClassVar[Literal["notice", "change", "gate"]]
    writable: ClassVar[Mapping[str, Any]] = {}  # the fields that a handler may set, with the class of each
    fails_closed: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None, closed: bool = False, **writable: Any) -> None:
        add_fields(cls)
        if name:
            cls.type = name
            cls.writable = writable
            cls.fails_closed = closed or cls.category == "gate"
            EVENTS[name] = cls

    def __setattr__(self, name: str, value: object) -> None:
        declared = self.__dataclass_fields__  # type: ignore[attr-defined]
        if name not in self.__dict__:
            if name not in declared or hasattr(Event, name) or name == "type":
                raise AttributeError(f'the {self.type} event has no field "{name}" to set{suggest(name, declared)}')
        elif name not in self.writable:
            raise AttributeError(f'"{name}" of the {self.type} event is read-only')
        elif not isinstance(value, self.writable[name]):
            raise TypeError(f'"{name}" of the {self.type} event cannot be {type(value).__name__}')
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Notice(Event):
    """An event that tells what happened."""

    category = "notice"


@dataclass_transform(field_specifiers=(field,))
class Change(Event):
    """An event that handlers may change in place."""

    category = "change"


@dataclass_transform(field_specifiers=(field,))
class Gate(Event):
    """An event whose handlers may stop what is about to happen."""

    category = "gate"


@immutable
class Origin:
    """Who put a text into the conversation, and by which route."""

    extension: str | None  # None for the host
    route: Route


@immutable
class PendingMessage:
    """A message that waits in the inbox."""

    id: str
    text: str
    deliver_as: DeliverAs
    extension: str | None  # None for the user's and the host's
    route: Route | None  # None for the user's
    parked: bool
    metadata: Any
    display: bool
    key: str  # unique in the session, where `id` is unique only per extension
    images: tuple[Image, ...] = ()


@immutable
class Approval:
    """A question that must be answered before a call runs."""

    title: str
    description: str = ""
    preview: str | None = None
    choices: Sequence[str] = ("Allow",)  # the ways to say yes; the user can always say no
    on_answer: Callable[[str | None], object] | None = None
    unanswered: str = ""  # what the model is told when there is nobody to ask
    preview_kind: PreviewKind = "text"
    prefix: str | None = None  # what the lasting choices cover, if the user may edit that
    on_prefix: Callable[[str], Sequence[str]] | None = None  # returns the choices for an edited prefix
    outdated: asyncio.Event | None = None  # once it is set, the question is withdrawn and the call judged again
    waivable: bool = False  # only the permission mode asks, and no rule or guard


@dataclass
class Addition:
    """Text that a handler added to a run."""

    placement: Literal["before", "after"]
    text: str
    extension: str | None = None  # filled in by the host


class SessionStart(Notice, name="session_start"):
    """A session became the current one, or the extensions were reloaded."""

    reason: SessionReason
    session_id: str


class SessionShutdown(Notice, name="session_shutdown"):
    """The current session is about to be left, or the extensions to be unloaded."""

    reason: SessionReason
    session_id: str


class SessionTree(Notice, name="session_tree"):
    """Another entry became the leaf."""

    leaf_id: str | None
    previous_leaf_id: str | None


class CompactionStart(Notice, name="compaction_start"):
    """Older history is being summarised."""

    reason: CompactReason


class SessionCompact(Notice, name="session_compact"):
    """A summary replaced older history."""

    reason: CompactReason
    summary: str
    tokens_before: int
    entry_id: str


class AgentStart(Notice, name="agent_start"):
    """A run began."""

    run_id: str


class TurnStart(Notice, name="turn_start"):
    """A step began. A run's first step is 1."""

    step: int


class MessageStart(Notice, name="message_start"):
    """A message began: an empty reply about to stream, or any other message, whole."""

    message: AnyMessage


class MessageUpdate(Notice, name="message_update"):
    """A piece of the reply arrived. Pieces of one block share its `index`; `name` is the tool's."""

    kind: Literal["text", "thinking", "tool_call"]
    index: int
    delta: str
    name: str | None = None


class MessageEnd(Notice, name="message_end"):
    """A message is complete and stored. `entry_id` is `None` for a failed attempt that is discarded."""

    message: AnyMessage
    entry_id: str | None


class ToolExecutionStart(Notice, name="tool_execution_start"):
    """A call, or a `!command` of the user's (named `!`), began."""

    call_id: str
    name: str
    args: Json


class ToolExecutionUpdate(Notice, name="tool_execution_update"):
    """A running call has more live output."""

    call_id: str
    delta: str


class ToolExecutionEnd(Notice, name="tool_execution_end"):
    """A call finished, failed or was refused. With `terminate`, the run ends after this step."""

    call_id: str
    name: str
    result: ToolResultMessage
    terminate: bool = False


class TurnEnd(Notice, name="turn_end"):
    """A step's reply and all its results are stored."""

    step: int
    message: AssistantMessage
    results: tuple[ToolResultMessage, ...]


class AgentEnd(Notice, name="agent_end"):
    """A run ended. It fires once per run, and more work may follow."""

    run_id: str
    outcome: Outcome
    error: str | None = None


class AgentSettled(Notice, name="agent_settled"):
    """No automatic work is left. Idle callbacks come next."""

    outcome: Outcome


class Retry(Notice, name="retry"):
    """A request failed and is tried again after `delay` seconds."""

    attempt: int
    max_attempts: int
    delay: float
    error: str


class ModelSelect(Notice, name="model_select"):
    """The model or the thinking level changed."""

    model: Model
    previous: Model | None
    thinking: ThinkingLevel


class InboxEnqueued(Notice, name="inbox_enqueued"):
    """A message was admitted and is on disk."""

    message: PendingMessage


class InboxRemoved(Notice, name="inbox_removed"):
    """A message left the inbox."""

    message: PendingMessage
    reason: RemovalReason


class EntryAppended(Notice, name="entry_appended"):
    """An extension stored an entry with `append_entry`."""

    entry_id: str
    custom_type: str
    data: Any


class ExtensionError(Notice, name="extension_error"):
    """Extension code failed. `error` is one line: file, line and cause."""

    extension: str
    during: str
    error: str


class Notification(Notice, name="notification"):
    """Lull or an extension has something to tell the user. `command` names the command that this answers."""

    text: str
    level: Level = "info"
    extension: str | None = None
    command: str | None = None
    # "diff": the text is a git diff, then any remarks after a blank line.
    # "cut_off": it repeats that the last reply's `stop_reason` is "length", for front ends that do not draw that.
    kind: NotificationKind = "text"


class Cleanup(Notice, name="cleanup"):
    """What an extension holds for a session is being cleared away."""

    reason: Literal["reset", "delete", "disable", "restart"]
    session_id: str


class Input(Change, name="input", closed=True, text=str):
    """The user typed a prompt; nothing is stored yet."""

    text: str
    deliver_as: Final[DeliverAs] = "steer"
    _handled: list[bool] = field(default_factory=list, init=False)
    _blocks: list[str] = field(default_factory=list, init=False)

    def block(self, reason: str) -> None:
        """Refuse the prompt, as `handled` does, but as an error: the user gets it back, and `-p` fails."""
        self._blocks.append(reason)
        self.handled()

    def handled(self) -> None:
        """Consume the prompt: nothing is stored or sent, and no later handler sees it."""
        self._handled.append(True)


class Synthetic(Change, name="synthetic", closed=True, text=str):
    """An extension or the host is putting text into the conversation; nothing is stored yet."""

    text: str
    origin: Final[Origin]
    metadata: Final[Any]


def _require_text(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"expected some text, not {text!r}")
    return text


class BeforeAgentStart(Change, name="before_agent_start"):
    """A run is about to deliver `messages`."""

    messages: Final[tuple[AnyMessage, ...]]
    _added: list[Addition] = field(default_factory=list)

    def prepend(self, text: str) -> None:
        """Put `text` before this run's messages."""
        self._added.append(Addition("before", _require_text(text)))

    def append(self, text: str) -> None:
        """Put `text` after this run's messages."""
        self._added.append(Addition("after", _require_text(text)))


class Heartbeat(Change, name="heartbeat"):
    """The session has been idle for the time given to `--heartbeat`."""

    _added: list[Addition] = field(default_factory=list)

    def append(self, text: str) -> None:
        """Start a run with `text`."""
        self._added.append(Addition("after", _require_text(text)))


class ContextEvent(Change, name="context", system=list, messages=list, tools=dict):
    """A step's request is being put together. Changes hold for this request only."""

    system: list[str]
    messages: list[Message]
    tools: dict[str, ToolSpec]


class BeforeProviderRequest(Change, name="before_provider_request", payload=dict, headers=dict):
    """A request is about to be sent, in the provider's own format. The key is added afterwards."""

    payload: Json
    headers: dict[str, str]


class AfterProviderResponse(Change, name="after_provider_response"):
    """A server has answered or refused a request. `body` is all that it sent, as text. Nothing can be set."""

    status: Final[int]
    headers: Final[dict[str, str]]
    body: Final[str]


class ToolResultEvent(Change, name="tool_result", closed=True, text=str, is_error=bool):
    """A tool or a `!command` (named `!`) gave its output; nothing is stored yet."""

    call_id: Final[str]
    name: Final[str]
    args: Final[Json]
    text: str
    is_error: bool


class ToolCallEvent(Gate, name="tool_call", args=dict):
    """A call is about to run."""

    call_id: Final[str]
    name: Final[str]
    args: Json
    _blocks: list[str] = field(default_factory=list)
    _shown_blocks: list[str] = field(default_factory=list)
    _approvals: list[Approval] = field(default_factory=list)
    _when_allowed: list[Callable[[], object]] = field(default_factory=list)
    _confinements: list[Confinement] = field(default_factory=list)
    _file_filters: list[FileFilter] = field(default_factory=list)

    def withhold_files(self, why: FileFilter) -> None:
        """Keep the text of each file for which `why(path)` returns a reason out of the result of a search."""
        if not callable(why):
            raise TypeError(f"withhold_files takes a function of a path, not {type(why).__name__}")
        self._file_filters.append(why)

    def confine(self, confinement: Confinement) -> None:
        """Let the commands that the call starts through Lull run only in the sandbox. Without one, they fail."""
        if not isinstance(confinement, Confinement):
            raise TypeError(f"confine takes a lull.Confinement, not {type(confinement).__name__}")
        self._confinements.append(confinement)

    def when_allowed(self, callback: Callable[[], object]) -> None:
        """Await `callback()` just before the call runs, if no gate and no answer has refused it."""
        self._when_allowed.append(callback)

    def block(self, reason: str, *, shown: str | None = None) -> None:
        """Refuse the call. The model is told `reason`, and the user reads `shown`, or else the same."""
        self._blocks.append(_require_text(reason))
        self._shown_blocks.append(reason if shown is None else str(shown))

    def require_approval(
        self,
        title: str,
        description: str = "",
        *,
        preview: str | None = None,
        choices: Sequence[str] = ("Allow",),
        on_answer: Callable[[str | None], object] | None = None,
        unanswered: str = "",
        preview_kind: PreviewKind | None = None,
        prefix: str | None = None,
        on_prefix: Callable[[str], Sequence[str]] | None = None,
        outdated: asyncio.Event | None = None,
        waivable: bool = False,
    ) -> None:
        """Ask the user first. Each of `choices` is a yes; `on_answer` gets the choice, or `None` for no."""
        if isinstance(choices, str) or not choices:
            raise ValueError("choices must be a list with at least one way to say yes")
        if preview_kind is None:  # extensions that were written before there was a kind still get their diff drawn
            preview_kind = "diff" if (preview or "").startswith(("--- ", "@@ ", "diff ")) else "text"
        if preview_kind not in get_args(PreviewKind):
            raise ValueError(f"preview_kind must be one of {', '.join(get_args(PreviewKind))}, not {preview_kind!r}")
        if (prefix is None) != (on_prefix is None):
            raise ValueError("prefix and on_prefix go together")
        approval = Approval(
            title=_require_text(title),
            description=description,
            preview=preview,
            choices=tuple(map(_require_text, choices)),
            on_answer=on_answer,
            unanswered=unanswered,
            preview_kind=preview_kind,
            prefix=prefix,
            on_prefix=on_prefix,
            outdated=outdated,
            waivable=waivable,
        )
        self._approvals.append(approval)


class UserBash(Gate, name="user_bash", command=str):
    """A `!command` of the user's is about to run."""

    command: str
    _blocks: list[str] = field(default_factory=list, init=False)

    def block(self, reason: str) -> None:
        """Refuse the command; the user is told `reason`, and nothing is stored."""
        self._blocks.append(_require_text(reason))


class SessionGate(Gate):
    """A gate before a change of the session."""

    _cancels: list[bool] = field(default_factory=list, init=False)
    _authors: list[str] = field(default_factory=list, init=False)  # the extensions that set `summary`

    def cancel(self) -> None:
        """Stop the change."""
        self._cancels.append(True)

    @property
    def _author(self) -> str | None:
        return self._authors[-1] if self._authors else None


class SessionBeforeSwitch(SessionGate, name="session_before_switch"):
    """Another session is about to become the current one. `target` is its file, or `None` for a new session."""

    reason: Final[Literal["new", "resume"]]
    target: Final[str | None]


class SessionBeforeFork(SessionGate, name="session_before_fork"):
    """The branch up to `entry_id` is about to be copied into a new session."""

    entry_id: Final[str | None]


class SessionBeforeTree(SessionGate, name="session_before_tree", summary=str | None):
    """`entry_id` is about to become the leaf. Set `summary` to supply the summary of the branch left."""

    entry_id: Final[str | None]
    summarize: Final[bool]
    summary: str | None = None


class SessionBeforeCompact(SessionGate, name="session_before_compact", summary=str | None):
    """`messages` are about to be summarised. Set `summary` to supply the summary."""

    reason: Final[CompactReason]
    messages: Final[tuple[Message, ...]]
    summary: str | None = None
