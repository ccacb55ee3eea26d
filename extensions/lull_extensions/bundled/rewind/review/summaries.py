"""The lines that say which files a command changed, and what a run changed in all."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lull import (
    AgentEnd,
    AgentStart,
    Context,
    ExtensionAPI,
    LullError,
    ToolExecutionEnd,
    TurnStart,
    counted,
    escape_name,
)

from ..waiting import GIVE_WAY_SECONDS

if TYPE_CHECKING:
    from ..diffs import FileDiff
    from ..service import Rewind

_MOST_NAMES = 5
_SHOW_THEIR_OWN_DIFF = ("edit", "write")


class Summaries:
    """Tells the user what changed. Make it after the recorder's handlers, so that it finds each call recorded."""

    def __init__(self, pi: ExtensionAPI, rewind: Callable[[], "Rewind"]) -> None:
        self._pi = pi
        self._rewind = rewind
        self._run_began = time.time()  # it is made before the first change, which may be in the middle of a run
        self._step_began = self._run_began
        self._lines_to_come: set[asyncio.Task[None]] = set()
        pi.on("agent_start", self._before_run)
        pi.on("turn_start", self._before_step)
        pi.on("tool_execution_end", self._after_call)
        pi.on("agent_end", self._after_run)

    def _before_run(self, event: AgentStart, ctx: Context) -> None:
        self._run_began = time.time()

    def _before_step(self, event: TurnStart, ctx: Context) -> None:
        self._step_began = time.time()

    def _after_call(self, event: ToolExecutionEnd, ctx: Context) -> None:
        tool = self._pi.tool(event.name)
        if tool and tool.read_only:
            return
        if event.name not in _SHOW_THEIR_OWN_DIFF and ctx.ui.has_terminal:
            since = 0 if event.name == "!" else self._step_began  # a !command can outlast a step
            # A task, since the next request must not wait for the look at the tree.
            task = self._pi.spawn(self._name_files(event, ctx, since))
            self._lines_to_come.add(task)
            task.add_done_callback(self._lines_to_come.discard)

    async def _name_files(self, call: ToolExecutionEnd, ctx: Context, since: float) -> None:
        await asyncio.sleep(GIVE_WAY_SECONDS)
        try:
            changes = await self._rewind().changes_of_call(call.call_id, since)
        except LullError:  # the line at the end of the run says so, once
            return
        if changes.files:
            subject = "the command" if call.name in ("bash", "!") else escape_name(call.name)
            ctx.ui.notify(f"{subject} changed {_names(changes.files)}")

    async def _after_run(self, event: AgentEnd, ctx: Context) -> None:
        # A script's or an editor's output holds the answer and what went wrong, and nothing else.
        if not ctx.ui.has_terminal or not self._rewind().has_steps_since(self._run_began):
            return
        if self._lines_to_come:
            await asyncio.wait(self._lines_to_come)
        try:
            changes = await self._rewind().changes_since(self._run_began)
        except LullError as error:
            ctx.ui.notify(f"what this run changed is not known: {error}", "warning")
            return
        if changes.files:
            ctx.ui.notify(f"{totals(changes.files)} · /diff to review")


def totals(files: Sequence["FileDiff"]) -> str:
    """Return, for example, "3 files changed, +10 -2"."""
    added = sum(file.added for file in files)
    removed = sum(file.removed for file in files)
    return f"{counted(len(files), 'file')} changed, +{added:,} -{removed:,}"


def file_name(file: "FileDiff") -> str:
    """Return a file's name, safe to show, after its old name if it was renamed."""
    if file.renamed_from:
        return f"{escape_name(file.renamed_from)} → {escape_name(file.path)}"
    return escape_name(file.path)


def _names(files: Sequence["FileDiff"]) -> str:
    """Name the files. If there are too many for that, those that fared alike in one folder are named as one."""
    if len(files) <= _MOST_NAMES:
        return ", ".join(_name_and_kind(file) for file in files)
    groups: dict[tuple[str, str], list[FileDiff]] = {}
    for file in files:
        folder = file.path.rpartition("/")[0]
        groups.setdefault((folder, _kind(file)), []).append(file)
    names: list[str] = []
    unnamed = 0
    for (folder, kind), group in groups.items():
        if len(names) == _MOST_NAMES:
            unnamed += len(group)
        elif len(group) == 1:
            names.append(_name_and_kind(group[0]))
        else:
            place = f" in {escape_name(folder)}/" if folder else ""
            names.append(_with_kind(f"{len(group):,} files{place}", kind))
    if unnamed:
        return f"{', '.join(names)} and {unnamed:,} more"
    return ", ".join(names)


def _name_and_kind(file: "FileDiff") -> str:
    return _with_kind(file_name(file), _kind(file))


def _with_kind(name: str, kind: str) -> str:
    return f"{name} ({kind})" if kind else name


def _kind(file: "FileDiff") -> str:
    if file.new is None:
        return "deleted"
    if file.old is None:
        return "new"
    return ""
