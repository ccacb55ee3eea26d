"""The subagents of the current session: starts them, and sees that each reports exactly once, even across a crash."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lull import (
    BackgroundSubagents,
    Context,
    ExtensionAPI,
    LullError,
    SessionShutdown,
    ToolError,
    ToolResult,
    counted,
    one_line,
)

from .agent_files import GENERAL, AgentKind, AgentKinds
from .reports import stored_report
from .subagent import RECORD, Record, Subagent

MAX_RUNNING = 4  # in the foreground, and as many in the background


class Team:
    """One session's subagents. `unreported` and `save_unreported` reach the stored list of those that owe a report."""

    def __init__(
        self,
        pi: ExtensionAPI,
        folders: Iterable[Path],
        unreported: Callable[[], dict[str, int]],
        save_unreported: Callable[[dict[str, int]], Awaitable[None]],
    ) -> None:
        self.pi = pi
        self.agents = AgentKinds(folders)
        self._unreported = unreported
        self._save_unreported = save_unreported
        self._saving = asyncio.Lock()
        self._foreground_slots = asyncio.Semaphore(MAX_RUNNING)
        self._background_slots = asyncio.Semaphore(MAX_RUNNING)
        self._subagents: dict[str, Subagent] | None = None
        self._in_background: dict[str, asyncio.Task[None]] = {}
        self._warned: set[str] = set()
        for problem in self.agents.problems:
            self._warn(problem)
        pi.on("session_shutdown", self._on_shutdown)
        pi.events.on("subagent:background", self._name_background_tasks)

    @property
    def subagents(self) -> dict[str, Subagent]:
        """Every subagent that the session has had, by id."""
        if self._subagents is None:
            self._subagents = {}
            for entry in self.pi.context.session.entries():
                if entry.type == "custom" and entry.custom_type == RECORD:
                    with suppress(TypeError, KeyError):  # another extension's entry of this type
                        record = Record(**entry.data["data"])
                        self._subagents[record.id] = Subagent(self.pi, record)
        return self._subagents

    async def task(
        self, ctx: Context, prompt: str, name: str | None, *, background: bool, worktree: bool
    ) -> ToolResult:
        """Carry out a call of the `task` tool."""
        if not prompt.strip():
            raise ToolError("the prompt is empty; describe the task")
        name = (name or "").strip() or GENERAL.name
        subagent = self.subagents.get(name)
        if subagent and subagent.is_working:
            await subagent.steer(prompt)
            return ToolResult(f"{name} is still at work and has been told. Its report will cover this.")
        agent = self.agents.find(subagent.record.agent if subagent else name)
        if subagent and worktree and subagent.record.worktree is None:
            raise ToolError(f"{name} works in the main checkout; start another subagent for a worktree")
        subagent = subagent or self._add(agent, prompt, worktree)
        self._warn_of_gaps(agent)
        if background or agent.background:
            await self.start_in_background(subagent, prompt)
            text = f"Started subagent {subagent.record.id}. Its report will come as a message; do not poll."
            return ToolResult(text, details={"summary": f"{subagent.record.id}, in the background", "shown": ""})
        await self._begin(subagent, prompt)
        label = f"[subagent {subagent.record.id}]"
        try:
            ctx.progress(label)  # a call that is aborted has only its progress to show
            if self._foreground_slots.locked():
                ctx.progress(f"Waiting: {MAX_RUNNING} subagents are at work.")
            result = await subagent.work(agent, self._foreground_slots, ctx.progress, background=False)
            return replace(result, text=f"{result.text}\n\n{label}")
        finally:
            self._show_status()
            await self._note_unreported(subagent, None)

    async def start_in_background(self, subagent: Subagent, prompt: str) -> None:
        """Give a task to a subagent that has none. Its report goes to the session's inbox."""
        agent = self.agents.find(subagent.record.agent)
        await self._begin(subagent, prompt)
        self._in_background[subagent.record.id] = self.pi.spawn(self._work(subagent, agent), keep_open=True)

    async def deliver_owed_reports(self) -> None:
        """Report for the subagents that were at work when the session was last left. Nothing is run again."""
        for subagent_id, messages_before in self._unreported().items():
            subagent = self.subagents.get(subagent_id)
            if subagent is None:
                continue
            try:
                report = stored_report(self.pi, subagent.messages()[messages_before:])
            except LullError as error:
                report = f"Its conversation cannot be read: {error}"
            if subagent.record.worktree:
                report += f"\n\nIt worked in the worktree {subagent.record.worktree}."
            await self._report(subagent, report, wake=False)

    async def _begin(self, subagent: Subagent, prompt: str) -> None:
        """Give the task, and store that a report is owed."""
        await self._until_reported(subagent)
        messages_before = len(subagent.messages())
        if subagent.record.tasks and not messages_before:
            raise LullError(f"{subagent.record.id} has no conversation to go on from; start a new subagent")
        subagent.begin(prompt)
        try:
            await self._note_unreported(subagent, messages_before)
        except BaseException:
            subagent.is_working = False
            raise
        self._show_status()

    async def _work(self, subagent: Subagent, agent: AgentKind) -> None:
        try:
            result = await subagent.work(agent, self._background_slots, lambda line: None, background=True)
            await self._report(subagent, result.text, wake=not subagent.was_stopped)
        finally:
            self._in_background.pop(subagent.record.id, None)
            self._show_status()

    async def _report(self, subagent: Subagent, report: str, *, wake: bool) -> None:
        """The inbox knows a repeat by its id, so a kill between these two steps does no harm."""
        record = subagent.record
        text = f"Report of subagent {record.id} ({record.title}):\n\n{report}"
        await self.pi.send_message(text, deliver_as="steer", wake=wake, id=f"{record.id}:{record.tasks}")
        await self._note_unreported(subagent, None)

    async def _until_reported(self, subagent: Subagent) -> None:
        """Wait for the report of its last task, which may still be on its way."""
        reporting = self._in_background.get(subagent.record.id)
        if reporting:
            await asyncio.wait([reporting])

    async def _note_unreported(self, subagent: Subagent, messages_before: int | None) -> None:
        async with self._saving:
            unreported = self._unreported()
            if messages_before is None:
                unreported.pop(subagent.record.id, None)
            else:
                unreported[subagent.record.id] = messages_before
            await self._save_unreported(unreported)

    def _add(self, agent: AgentKind, prompt: str, worktree: bool) -> Subagent:
        kind = "task" if agent is GENERAL else "-".join(agent.name.split())
        number = len(self.subagents) + 1
        while f"{kind}-{number}" in self.subagents or f"{kind}-{number}".lower() in self.agents.by_name:
            number += 1
        record = Record(f"{kind}-{number}", agent.name, one_line(prompt, 60))
        if worktree or agent.worktree:
            record.worktree = ""
        self.subagents[record.id] = Subagent(self.pi, record)
        return self.subagents[record.id]

    def _warn_of_gaps(self, agent: AgentKind) -> None:
        missing = agent.missing_tools(self.pi.active_tools())
        if missing:
            self._warn(f"The agent {agent.name} works without {', '.join(missing)}: subagents have no such tool.")
        if agent.model and agent.choose_model(self.pi.context.model, self.pi.models()) is None:
            self._warn(f"The agent {agent.name} uses the session's model, as {agent.model} cannot be had.")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.pi.context.ui.notify(text, "warning")

    def _name_background_tasks(self, query: BackgroundSubagents) -> None:
        query["tasks"] += self._in_background.values()

    def _show_status(self) -> None:
        count = sum(subagent.is_working for subagent in self.subagents.values())
        self.pi.context.ui.set_status("working", f"{counted(count, 'subagent')} (/agents)" if count else None)

    async def _on_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        working = dict(self._in_background)
        for task in working.values():
            task.cancel()
        if working:
            await asyncio.wait(working.values())
            ctx.ui.notify(f"Stopped {', '.join(working)}. The conversation is kept, for a follow-up.", "warning")
        self._in_background.clear()
        ctx.ui.set_status("working", None)
        self._subagents = None
