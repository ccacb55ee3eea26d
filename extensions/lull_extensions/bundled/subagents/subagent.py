"""One subagent: its stored record, and the work on each task that it is given."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from lull import (
    AnyMessage,
    ChildSession,
    Entry,
    ExtensionAPI,
    LullError,
    MessageEnd,
    MessageUpdate,
    Notice,
    RunResult,
    SubagentStop,
    ToolResult,
    WorktreeRelease,
    WorktreeRequest,
    counted,
    one_line,
)

from .agent_files import GENERAL, AgentKind
from .reports import describe, is_finished, report_of

RECORD = "subagent"  # the type of the parent's entries
INSTRUCTIONS = (
    "You are a subagent, and cannot ask questions. Do the task, then end with a report that stands alone: "
    "it is all that the agent who sent you will see. Other agents may be working in the same files."
)
_STOPPED = "the user stopped it"


@dataclass
class Record:
    """What the parent's session stores about a subagent."""

    id: str
    agent: str
    title: str
    path: str | None = None  # of its conversation; from Lull's data folder if it is in there, as that may be moved
    worktree: str | None = None  # the name of the one that it works in; empty until that is made
    tasks: int = 0  # the first, and each follow-up
    version: int = 1


class Subagent:
    """A child conversation that can be given one task after another."""

    def __init__(self, pi: ExtensionAPI, record: Record) -> None:
        self.record = record
        self.is_working = False
        self.was_stopped = False
        self.streaming = ""  # the reply that is arriving
        self.actions: list[str] = []  # of the latest task
        self._pi = pi
        self._data_folder = pi.lull_dirs[1].resolve()
        self._child: ChildSession | None = None  # while a prompt runs
        self._entries: list[Entry] | None = None  # of a conversation that has no file
        self._unsent: list[str] = []
        self._steered: list[str] = []

    def begin(self, prompt: str) -> None:
        """Take a task, which `work` then does."""
        self.is_working = True
        self.was_stopped = False
        self.actions = []
        self._unsent = [prompt]
        self._steered = []
        self.record.tasks += 1
        self._save()

    def messages(self) -> list[AnyMessage]:
        """Its conversation so far. Raises `LullError` if its file is damaged."""
        earlier = self._child.session.branch() if self._child else self._earlier()
        if isinstance(earlier, Path):
            earlier = self._pi.context.stored_branch(earlier)
        return [entry.message for entry in earlier or () if entry.message]

    async def steer(self, text: str) -> None:
        """Add to the task that it is working on."""
        self._steered.append(text)
        if self._child:
            await self._child.steer(text)
        else:
            self._unsent.append(text)

    def stop(self) -> None:
        """Stop its work, and nobody else's."""
        self.was_stopped = True
        if self._child:
            self._child.abort()

    async def work(
        self, agent: AgentKind, slots: asyncio.Semaphore, progress: Callable[[str], None], *, background: bool
    ) -> ToolResult:
        """Do the task, and return the report."""
        steps = 0
        note = ""
        try:
            async with slots:
                cwd = await self._enter_worktree()
                try:
                    result, steps = await self._run(agent, cwd, progress, background)
                finally:
                    note = await self._leave_worktree()
        except LullError as error:
            result = RunResult("", "error", str(error))
        finally:
            self.is_working = False
        if self.was_stopped and not is_finished(result):
            result = RunResult(result.text, "aborted", _STOPPED)
        parts = [report_of(result, self.actions), note]
        parts += [f"It was also told: {text}" for text in self._steered]
        parts += [f"It ended before it could be told: {text}" for text in self._unsent if text in self._steered]
        report = "\n\n".join(filter(None, parts))
        summary = counted(steps, "step") if is_finished(result) else f"stopped after {counted(steps, 'step')}"
        details = {"summary": f"{self.record.id}, {summary}", "shown": report}
        return ToolResult(report, is_error=not is_finished(result), details=details)

    async def _run(
        self, agent: AgentKind, cwd: Path | None, progress: Callable[[str], None], background: bool
    ) -> tuple[RunResult, int]:
        pi = self._pi
        instructions = [agent.prompt, INSTRUCTIONS]
        if cwd:
            instructions.append(f"You work in a git worktree, {cwd}. Change nothing in the main checkout.")
        async with pi.context.child_session(
            instructions="\n\n".join(filter(None, instructions)),
            tools=agent.choose_tools(pi.active_tools()),
            model=agent.choose_model(pi.context.model, pi.models()),
            max_steps=agent.max_steps,
            name=self.record.title if agent is GENERAL else f"{agent.name}: {self.record.title}",
            agent=agent.name,
            cwd=cwd,
            stored=True,
            resume=self._earlier(),
            background=background,
        ) as child:
            if child.session.path:
                self.record.path = self._stored_path(child.session.path)
            self._save()
            child.listen(lambda event: self._follow(event, progress))
            steps_before = child.session.totals().requests
            try:
                result = await self._prompt_until_done(child)
            finally:
                if child.session.path is None:
                    self._entries = child.session.branch()
            return result, child.session.totals().requests - steps_before

    async def _prompt_until_done(self, child: ChildSession) -> RunResult:
        """A handler of the channel `subagent:stop` sends the subagent back to work by adding to `continue_with`."""
        result = RunResult("", "aborted")
        times_continued = 0
        while self._unsent and not self.was_stopped:
            prompt = "\n\n".join(self._unsent)
            self._unsent = []
            self._child = child
            try:
                result = await child.prompt(prompt)
            finally:
                self._child = None
            if result.outcome != "done":
                break
            stop = SubagentStop(
                session_id=child.session.id,
                agent_type=self.record.agent,
                report=result.text,
                times_continued=times_continued,
                continue_with=self._unsent,
            )
            await self._pi.events.emit("subagent:stop", stop)
            times_continued += 1
        return result

    def _follow(self, event: Notice, progress: Callable[[str], None]) -> None:
        if isinstance(event, MessageUpdate) and event.kind == "text":
            self.streaming += event.delta
        elif isinstance(event, MessageEnd):
            self.streaming = ""
        description = describe(self._pi, event)
        if description:
            self.actions.append(one_line(description, 160))
            progress(self.actions[-1])

    def _earlier(self) -> Path | list[Entry] | None:
        """The conversation so far. A file appears only with its first message."""
        if self.record.path and (self._data_folder / self.record.path).exists():
            return self._data_folder / self.record.path
        return self._entries

    def _stored_path(self, path: Path) -> str:
        if path.is_relative_to(self._data_folder):
            return str(path.relative_to(self._data_folder))
        return str(path)

    async def _enter_worktree(self) -> Path | None:
        if self.record.worktree is None:
            return None
        request = WorktreeRequest(hint=self.record.title)
        if self.record.worktree:
            request["name"] = self.record.worktree
        await self._pi.events.emit("worktree:create", request)
        if not request.get("path"):
            raise LullError(request.get("error") or "it needs a worktree, and the extension that makes them is off")
        self.record.worktree = request["name"]
        return Path(request["path"])

    async def _leave_worktree(self) -> str:
        """Have the worktree removed if it holds no work. Returns where the work is."""
        if not self.record.worktree:
            return ""
        request = WorktreeRelease(name=self.record.worktree)
        await self._pi.events.emit("worktree:release", request)
        return request.get("note", "")

    def _save(self) -> None:
        self._pi.append_entry(RECORD, asdict(self.record))
