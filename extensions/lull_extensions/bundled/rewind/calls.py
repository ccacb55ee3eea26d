"""Follows the session's calls and !commands, and hands each to the recorder of the project that it runs in."""

import time
from collections import deque
from collections.abc import Awaitable, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lull import CheckpointCoverage, Context, ExtensionAPI, LullError, ToolCallEvent, ToolInfo, resolve_path

from .journal import Checkpoint, key_of
from .recorder import Recorder
from .settings import RewindSettings
from .store import CheckpointStore


class _Recording(NamedTuple):
    """The checkpoint of a call that is under way, and the recorder that takes it."""

    recorder: Recorder
    checkpoint: Checkpoint
    ends_at_result: bool  # or else later, once handlers of the result have had their turn to rewrite the file
    ctx: Context
    run_id: str | None

    @property
    def is_abandoned(self) -> bool:
        """Whether it is a call whose run is over, as after an abort."""
        return self.checkpoint.kind == "call" and self.run_id not in (None, _run_id(self.ctx))


class Calls:
    """The calls that are under way. A subagent's count as the user's session's, because that is where /undo looks."""

    def __init__(self, pi: ExtensionAPI, settings: RewindSettings, data_dir: Path, read_only_tools: Set[str]) -> None:
        self._pi = pi
        self._settings = settings
        self._data_dir = data_dir
        self._read_only_tools = read_only_tools
        self._recorders: dict[Path, Recorder] = {}
        self._open: dict[tuple[str, str], _Recording] = {}  # by the ids of the calling session and the call
        self._shells_to_place: deque[_Recording] = deque()

    def recorder(self, root: Path) -> Recorder:
        """The recorder of the project at `root`."""
        if root not in self._recorders:
            config_dir, lull_data_dir = self._pi.lull_dirs
            store = CheckpointStore(self._data_dir, root, self._settings, [lull_data_dir, config_dir / "auth.json"])
            self._recorders[root] = Recorder(store, self._warn)
        return self._recorders[root]

    def catch_up(self, ctx: Context) -> None:
        """Use the time in which the model thinks for a look at the project."""
        recorder = self.recorder(ctx.work_root)
        with suppress(OSError):  # the first checkpoint reports it
            self._make_data_dir()
            recorder.catch_up()

    def begin_call(
        self, call: ToolCallEvent, tool: ToolInfo | None, ctx: Context, *, ends_at_result: bool
    ) -> Awaitable[None] | None:
        """Begin the checkpoint of a call that is about to run. Returns what the call must wait for, if anything."""
        session = self._pi.context.session
        if session.leaf_id is None:
            return None
        paths = _written_paths(call, tool, ctx)
        entry_key = key_of(session.entry(session.leaf_id))
        if ctx.parent is not None and ctx.work_root != self._pi.context.work_root:
            self._note_work_elsewhere(entry_key, ctx.work_root)
        checkpoint = Checkpoint("call", entry_key, session.id, exact=paths is not None, call_id=call.call_id)
        checkpoint.read_only_tools = sorted(self._read_only_tools)
        recorder = self._open_recording(checkpoint, ctx, ends_at_result=ends_at_result)
        if paths is None:
            return recorder.begin_command(checkpoint)
        return recorder.begin_write(checkpoint, paths)

    async def begin_shell(self, call_id: str, ctx: Context) -> None:
        """Begin the checkpoint of a !command."""
        checkpoint = Checkpoint("shell", "", ctx.session.id, exact=False, call_id=call_id)
        await self._open_recording(checkpoint, ctx, ends_at_result=True).begin_command(checkpoint)

    def take_result(self, call_id: str, ctx: Context) -> None:
        """End the checkpoint of a call that has its result, if nothing else would tell of its end in time."""
        recording = self._open.get((ctx.session.id, call_id))
        if recording and recording.ends_at_result:
            self.end(call_id, ctx)

    def end(self, call_id: str, ctx: Context) -> None:
        """End the checkpoint of a call or a !command, if it has one."""
        recording = self._open.pop((ctx.session.id, call_id), None)
        if recording:
            recording.recorder.end(recording.checkpoint)
            if recording.checkpoint.kind == "shell":
                self._shells_to_place.append(recording)

    async def finish_calls_of(self, ctx: Context) -> None:
        """Complete the checkpoints of a run, before the user goes on. After an abort, some calls are still open."""
        for (session_id, call_id), recording in list(self._open.items()):
            if session_id == ctx.session.id and recording.checkpoint.kind == "call":
                self.end(call_id, ctx)
        self._end_abandoned()
        await self.recorder(ctx.work_root).settled()

    def place_shell(self, entry_id: str, ctx: Context) -> None:
        """Note the entry under which the oldest waiting !command has been stored."""
        if self._shells_to_place:
            recording = self._shells_to_place.popleft()
            recording.recorder.place(recording.checkpoint, key_of(ctx.session.entry(entry_id)))

    async def answer(self, question: CheckpointCoverage) -> None:
        """Say whether checkpoints work, and which of the paths they do not cover."""
        recorder = self.recorder(question.root)
        try:
            self._make_data_dir()
        except OSError:
            return
        if question.paths:
            question.uncovered = await recorder.in_worker(lambda: recorder.tracker().uncovered(question.paths))
        question.enabled = not recorder.failure

    async def close(self) -> None:
        """Finish all checkpoints, and stop watching."""
        while self._open:
            _, recording = self._open.popitem()
            recording.recorder.end(recording.checkpoint)
        while self._recorders:
            _, recorder = self._recorders.popitem()
            await recorder.close()

    def _open_recording(self, checkpoint: Checkpoint, ctx: Context, *, ends_at_result: bool) -> Recorder:
        with suppress(OSError):  # the checkpoint then fails, and reports it
            self._make_data_dir()
        self._end_abandoned()
        recorder = self.recorder(ctx.work_root)
        recording = _Recording(recorder, checkpoint, ends_at_result, ctx, _run_id(ctx))
        self._open[ctx.session.id, checkpoint.call_id] = recording
        return recorder

    def _end_abandoned(self) -> None:
        """Nothing tells of the end of a subagent's call that was aborted."""
        for key, recording in list(self._open.items()):
            if recording.is_abandoned:
                del self._open[key]
                recording.recorder.end(recording.checkpoint)

    def _note_work_elsewhere(self, entry_key: str, root: Path) -> None:
        """Leave word in the session's own project, which is all that /undo looks at."""
        own = self._pi.context
        checkpoint = Checkpoint("call", entry_key, own.session.id, elsewhere=str(root), ended=time.time())
        with suppress(OSError):  # the subagent's own checkpoint reports it
            self._make_data_dir()
            self.recorder(own.work_root).store.journal.write(checkpoint)

    def _make_data_dir(self) -> Path:
        return self._pi.data_dir  # it is created, open to the user alone, on being asked for

    def _warn(self, text: str) -> None:
        with suppress(LullError, RuntimeError):  # the session may have ended meanwhile
            self._pi.context.ui.notify(text, "warning")


def _run_id(ctx: Context) -> str | None:
    run = ctx.run
    return run.id if run else None


def _written_paths(call: ToolCallEvent, tool: ToolInfo | None, ctx: Context) -> list[Path] | None:
    spelled = tool.written_paths(call.args) if tool else None
    if spelled is None:
        return None
    paths = []
    for text in spelled:
        with suppress(LullError):  # the tool will refuse it too
            paths.append(resolve_path(ctx.cwd, text))
    return paths
