"""What handlers, tools, commands and idle callbacks are given."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, get_args

from lull_extensions.binding import Binding
from lull_extensions.calling import Caller
from lull_extensions.children import ChildSession, open_child
from lull_extensions.extension import Extension
from lull_extensions.scopes import Scopes
from lull_extensions.threads import ExtensionHandle, on_loop
from lull_extensions.ui import UI
from lull_runtime.agent.children import ChildOptions
from lull_runtime.agent.current_session import SessionView
from lull_runtime.agent.direct_calls import run_tool
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.agent.runtime import ContextUsage, Runtime
from lull_runtime.errors import LullError, NotPermittedError, StaleContextError, suggest
from lull_runtime.events import Outcome
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json, ToolCall
from lull_runtime.models import Model, ThinkingLevel
from lull_runtime.storage.entries import Entry
from lull_runtime.system.paths import project_root
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.tools.types import ToolResult, ToolUse

T = TypeVar("T")


class Reloader(Protocol):
    """The changes to the loaded extensions that a context can ask for."""

    async def reload(self, continue_with: str | None, asker: Extension) -> bool:
        """Load everything afresh, and then start a run with `continue_with`, if given."""

    async def set_enabled(self, extension_id: str, enabled: bool) -> bool:
        """Save the choice, and load or unload the extension."""


@immutable
class RunInfo:
    """The run that is under way."""

    id: str
    step: int
    data: dict[Any, Any]  # private to the extension, and gone when the run ends


class Context(ExtensionHandle):
    """An extension's view of the session that fired the event or called the tool. In a subagent, that is its own."""

    def __init__(
        self, binding: Binding, extension: Extension, use: ToolUse | None = None, call: ToolCall | None = None
    ) -> None:
        super().__init__(extension, binding.runtime.loop)
        self._binding = binding
        self._use = use
        self._call = call  # in a tool, the call that it serves

    def _check(self) -> None:
        self._extension.check()

    @property
    def _runtime(self) -> Runtime:
        self._check()
        return self._binding.runtime

    @property
    def parent(self) -> "Context | None":
        """In a subagent, the context of the session that started it; otherwise `None`."""
        self._check()
        if self._binding.parent is None:
            return None
        return Context(self._binding.parent, self._extension)

    @property
    def agent(self) -> str | None:
        """In a subagent of a named kind, that name, such as "explore"; otherwise `None`."""
        self._check()
        return self._binding.agent

    @property
    def cwd(self) -> Path:
        """The folder that the session was started in."""
        return self._runtime.cwd

    @property
    def project_root(self) -> Path:
        """The root of the repository that holds `cwd`, or `cwd` outside one."""
        return project_root(self.cwd)

    @property
    def project_trusted(self) -> bool:
        """Whether the user trusts the project. Until then, none of its files may configure anything."""
        self._check()
        return self._binding.trust.is_trusted

    @property
    def trusted_by_flag(self) -> bool:
        """Whether `--trust` was given, which covers all of the project's files for this run, without a question."""
        self._check()
        return self._binding.trust.by_flag

    @property
    def work_root(self) -> Path:
        """The folder that the agent works on: `project_root`, or just `cwd` if that is the user's whole home."""
        root = project_root(self.cwd)
        home = Path(os.path.realpath(os.path.expanduser("~")))
        return self.cwd if home.is_relative_to(root) else root

    @property
    def model(self) -> Model | None:
        """The model of the next request; `None` until one is chosen."""
        return self._runtime.selection.model

    @property
    def thinking(self) -> ThinkingLevel:
        """How much the model is asked to think."""
        return self._runtime.selection.thinking

    @property
    def has_ui(self) -> bool:
        """Whether there is someone to answer a dialog."""
        self._check()
        return self._binding.dialogs.available

    @property
    def is_idle(self) -> bool:
        """Whether nothing is running or due that would hold back an idle callback."""
        return not self._runtime.activities()

    @property
    def run(self) -> RunInfo | None:
        """The run that is under way; `None` between runs."""
        run = self._runtime.run
        if run is None:
            return None
        return RunInfo(run.id, run.step, run.data.setdefault(self._extension.id, {}))

    @property
    def session(self) -> SessionView:
        """The session's entries and totals, read-only."""
        return self._runtime.view(self._check)

    @property
    def ui(self) -> UI:
        """Notifications, dialogs and widgets. From a subagent too, they reach the user."""
        self._check()
        return UI(self._binding.top.runtime, self._binding.dialogs, self._extension, self._check)

    @property
    def call_id(self) -> str | None:
        """In a tool, the id of the call; otherwise `None`."""
        return self._use.call_id if self._use else None

    def why_withheld(self, path: str | Path) -> str | None:
        """In a tool that searches files: why a policy keeps this one's text out of the result; `None` if none does."""
        return self._use.why_withheld(self.cwd / path) if self._use else None

    def progress(self, text: str) -> None:
        """Add a line to the live output of the call."""
        if self._use is None:
            raise LullError("progress() is for tools; elsewhere use ctx.ui.set_status")
        self._check()
        self._loop.soon(self._use.progress, str(text).removesuffix("\n") + "\n")

    def abort(self) -> None:
        """Stop all work, as Esc does. From a subagent that includes its parent's, which would otherwise go on."""
        self._check()
        self._loop.soon(self._binding.top.runtime.abort)

    def context_usage(self) -> ContextUsage:
        """How full the model's window is."""
        return self._runtime.context_usage()

    @on_loop
    async def complete(
        self,
        prompt: str,
        history: bool = False,
        *,
        model: str | None = None,
        system: str | None = None,
        thinking: ThinkingLevel = "off",
    ) -> str:
        """Ask the session's model, or "[provider/]id", on the side and without tools. Only the cost is stored."""
        if not isinstance(model, str | None) or not isinstance(system, str | None):
            raise LullError('model and system must be strings, as in complete(prompt, model="openai/gpt-6-luna")')
        if thinking not in get_args(ThinkingLevel):
            raise LullError(f"thinking must be one of {', '.join(get_args(ThinkingLevel))}, not {thinking!r}")
        return await self._runtime.complete(prompt, history=history, model=model, system=system, thinking=thinking)

    @on_loop
    async def call_tool(self, name: str, args: Json) -> ToolResult:
        """Run a tool through the same policies, gates and filters as a model's call. A refusal is an error result.

        Inside a tool that replaces another, its own name stands for the one that it replaced.
        """
        runtime = self._runtime
        args = checked_copy(args)
        tool = runtime.toolbox.all.get(name)
        if self._use and self._call and self._call.name == name:
            replaced = self._binding.registry.replaced_by(self._extension, name)
            if replaced and args == self._call.arguments:  # the same call, which is judged and filtered once
                return await run_tool(replaced, args, self._use)
            tool = replaced or tool
        if tool is None:
            return ToolResult(f'There is no tool "{name}"' + (suggest(name, runtime.toolbox.all) or "."), is_error=True)
        if not runtime.toolbox.is_allowed(tool):
            return ToolResult(f'The call was not run: --tools leaves out "{name}".', is_error=True)
        progress = self._use.progress if self._use else lambda text: None
        return await runtime.call_tool(tool, args, progress)

    def child_session(
        self,
        *,
        instructions: str | None = None,
        tools: Iterable[str] | None = None,
        model: str | None = None,
        max_steps: int | None = None,
        name: str | None = None,
        agent: str | None = None,
        cwd: Path | None = None,
        stored: bool = False,
        resume: Path | Sequence[Entry] | None = None,
        background: bool = False,
    ) -> AbstractAsyncContextManager[ChildSession]:
        """A session with a context of its own, under this one's policies, gates, filters, dialogs, budget and abort."""
        self._check()
        options = ChildOptions(instructions, tools, max_steps, cwd, stored, resume, background)
        return open_child(self._binding, self._extension, options, model, name, agent)

    def stored_branch(self, path: Path) -> list[Entry]:
        """Read the conversation in a session file, such as a stored child's. Raises `LullError`."""
        return list(self._runtime.store.read(path).branch)


class IdleContext(Context):
    """A context that can change the session, valid until its callback returns.

    Each change returns `False` if a handler cancelled it.
    """

    def __init__(self, binding: Binding, reloader: Reloader, extension: Extension, turn: IdleHandle | None) -> None:
        super().__init__(binding, extension)
        self._reloader = reloader
        self._turn = turn

    def _check(self) -> None:
        super()._check()
        if self._turn and self._turn.state != "running":
            raise StaleContextError(f"{self._turn.label} has returned, so its context is spent; use pi.run_when_idle")

    async def _in_turn(self, work: Callable[[IdleHandle], Awaitable[T]], *, last: bool = False) -> T:
        """Do `work` while it is this context's turn in the idle queue."""
        self._check()
        assert self._turn is not None
        return await work(self._turn)

    @property
    def outcome(self) -> Outcome | None:
        """How the last run ended."""
        return self._runtime.outcome

    def fail(self, why: str) -> None:
        """Tell the user that the work has failed, and make that its outcome, so that `lull -p` exits with 1."""
        self._runtime.fail(str(why))

    async def new_session(self) -> bool:
        """Go on in an empty session."""
        return await self._in_turn(self._runtime.new_session)

    async def switch_session(self, id_or_path: str | os.PathLike[str]) -> bool:
        """Go on in a stored session."""
        return await self._in_turn(lambda turn: self._runtime.switch_session(turn, os.fspath(id_or_path)))

    async def fork(self, entry_id: str | None = None, *, before: bool = False) -> bool:
        """Go on in a copy of the branch up to and including the entry (default: the leaf), or to just `before` it."""
        return await self._in_turn(lambda turn: self._runtime.fork(turn, entry_id, before=before))

    async def navigate_tree(self, entry_id: str | None, *, summarize: bool = False) -> bool:
        """Make the entry the leaf; `None` is the place before the first. `summarize` sums up the branch left."""
        return await self._in_turn(lambda turn: self._runtime.navigate_tree(turn, entry_id, summarize=summarize))

    async def compact(self, focus: str | None = None) -> bool:
        """Replace older history with a summary. `focus` says what matters most in it."""
        return await self._in_turn(lambda turn: self._runtime.compact(turn, focus))

    async def reload(self, continue_with: str | None = None) -> bool:
        """Load extensions, settings and instructions afresh. This context and its `pi` are stale afterwards."""
        reload = partial(self._reloader.reload, continue_with, self._extension)
        return await self._in_turn(lambda turn: self._runtime.reload(turn, reload), last=True)

    async def wait_for_idle(self) -> None:
        """Let the work that is due run, and return when it has settled."""
        await self._in_turn(self._runtime.wait_for_idle)


class CommandContext(IdleContext):
    """A command's context. Each method of `IdleContext` waits its turn in the idle queue, unless it was queued."""

    def __init__(
        self,
        binding: Binding,
        reloader: Reloader,
        caller: Caller,
        scopes: Scopes,
        extension: Extension,
        label: str,
        turn: IdleHandle | None,
    ) -> None:
        super().__init__(binding, reloader, extension, turn)
        self._caller = caller
        self._scopes = scopes
        self._label = label  # "/name", or a shortcut's key
        self._returned = False
        self._turns_asked: list[IdleHandle] = []

    def _check(self) -> None:
        self._extension.check()  # a task that the command started may still use its dialogs

    def require_scope(self, scope: str, action: str) -> None:
        """Check a scope for one use of a command that needs more than its others. Raises `LullError`."""
        try:
            self._scopes.require(scope, action)
        except NotPermittedError as error:
            raise LullError(str(error)) from None  # the user's mistake, not the extension's

    async def when_idle(self, callback: Callable[[IdleContext], Awaitable[T]]) -> T:
        """Run `callback` in one turn of the idle queue, for steps between which nothing else may happen."""

        async def work(turn: IdleHandle) -> T:
            context = IdleContext(self._binding, self._reloader, self._extension, turn)
            result: T = await self._caller.inline(self._extension, self._label, callback, context)
            return result

        return await self._in_turn(work)

    async def set_extension_enabled(self, extension: str, enabled: bool) -> None:
        """Enable or disable an extension, now and in the settings. For trusted extensions and admin clients."""
        self._extension.require_trust("changing extensions")
        await self._set_extension_enabled(extension, enabled)

    async def _set_extension_enabled(self, extension: str, enabled: bool) -> None:
        self._scopes.require("admin", "changing extensions")
        change = partial(self._reloader.set_enabled, extension, enabled)
        # Enabling reloads, which would drop the callbacks that are waiting.
        await self._in_turn(lambda turn: self._runtime.reload(turn, change), last=enabled)

    async def _in_turn(self, work: Callable[[IdleHandle], Awaitable[T]], *, last: bool = False) -> T:
        runtime = self._runtime
        if self._returned:
            raise StaleContextError(f"{self._label} has returned, so its context is spent; use pi.run_when_idle")
        if self._turn:
            return await work(self._turn)
        runtime.refuse_deadlock(f"a change by {self._label}")

        async def take_turn(turn: IdleHandle) -> T:
            with runtime.waited_for(self._label, is_turn=True):
                return await work(turn)

        handle = runtime.idle.add(take_turn, self._label, self._extension.shown_id, last=last)
        self._turns_asked.append(handle)
        try:
            result: T = await handle.result()
            return result
        except LullError:
            if handle.state == "cancelled":
                raise asyncio.CancelledError from None
            raise
        finally:
            handle.cancel()
            self._turns_asked.remove(handle)
