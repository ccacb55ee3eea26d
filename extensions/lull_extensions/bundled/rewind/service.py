"""The session's changes as the commands and the review screen use them: listed, planned and taken back."""

import asyncio
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Literal, TypeVar

from lull import CustomMessage, Entry, ExtensionAPI, IdleContext, LullError, SessionView, UserMessage, counted

from .diffs import ChangeList, FileDiff, list_changes
from .git_state import read_git_state
from .journal import Checkpoint, FileChange, key_of, on_branch, unrecorded
from .legacy import migrate
from .phrases import group_by_reason, name_files
from .plan import RestorePlan, RestoreRequest, make_plan
from .recorder import Recorder
from .restore import Restore, unfinished_restores
from .staging import staging_notes
from .store import describe_failure

T = TypeVar("T")
MAX_FILES_FOR_MODEL = 50


class Rewind:
    """The checkpoints of the current session. Its methods raise `LullError`."""

    def __init__(self, pi: ExtensionAPI, recorder: Recorder, read_only_tools: Set[str]) -> None:
        self._pi = pi
        self._recorder = recorder
        self._read_only_tools = read_only_tools
        self.store = recorder.store

    @property
    def _session(self) -> SessionView:
        return self._pi.context.session

    def has_steps_since(self, time: float) -> bool:
        """Whether a call that may have changed files has ended since then."""
        return self._recorder.last_change >= time

    async def changes(self, scope: Literal["prompt", "session"], only: Collection[str] = ()) -> ChangeList:
        """What the last prompt has changed, or the whole of this branch; in all files, or `only` in these."""
        checkpoints = await self.checkpoints()
        inputs = self.inputs(checkpoints)
        start = inputs[-1].parent_id if scope == "prompt" and inputs else None
        return await self.list_changes(RestoreRequest(self.since(checkpoints, start), only=only))

    async def changes_of_call(self, call_id: str, since: float = 0) -> ChangeList:
        """What one call or !command changed, if it ran `since` then. It waits for the look after a command."""
        session_id = self._session.id
        await self._recorder.settled()
        checkpoints = await self._run(self._read)
        matching = [one for one in checkpoints if one.call_id == call_id and one.session == session_id]
        # Some servers give every call the same id, and a call that was refused has no checkpoint.
        recent = [one for one in matching if one.started >= since]
        return await self.list_changes(RestoreRequest(recent[-1:]))

    async def changes_since(self, time: float) -> ChangeList:
        """What this session's calls have changed since then."""
        session_id = self._session.id
        await self._recorder.settled()
        checkpoints = await self._run(self._read)
        calls = [one for one in checkpoints if one.kind == "call" and one.session == session_id]
        return await self.list_changes(RestoreRequest([one for one in calls if one.started >= time]))

    async def revert(self, file: FileDiff) -> None:
        """Take back the whole of a listed change."""
        wanted = {file.path: file.old}
        if file.renamed_from:
            wanted = {file.renamed_from: file.old, file.path: None}
        await self._revert_to(file, wanted)

    async def write(self, file: FileDiff, data: bytes) -> None:
        """Take back part of a listed change, which leaves the file with `data`."""
        await self._revert_to(file, {file.path: data})

    async def checkpoints(self, destination: Sequence[Entry] = ()) -> list[Checkpoint]:
        """Every checkpoint of the project, complete for the present branch and for `destination`."""
        session_id = self._session.id
        branches = [self._session.branch(), destination]

        def read() -> list[Checkpoint]:
            self._recorder.tracker().recover()
            migrate(self.store, session_id, branches)
            return self._read()

        await self._recorder.settled()
        recorded = await self._run(read)
        read_only = {tool.name for tool in self._pi.tools() if tool.read_only} | self._read_only_tools
        return [*recorded, *unrecorded(recorded, branches[0], read_only)]

    def inputs(self, checkpoints: Sequence[Checkpoint]) -> list[Entry]:
        """The branch's prompts and !commands. A !command that changed nothing, such as a look at files, is left out."""
        shells = {one.entry for one in checkpoints if one.kind == "shell" and (one.changes or one.unknown)}
        return [entry for entry in self._session.branch() if is_prompt(entry) or key_of(entry) in shells]

    def branch_to(self, entry_id: str | None) -> list[Entry]:
        """The entries up to and including this one. `None` is the place before the first."""
        return [] if entry_id is None else self._session.branch(entry_id)

    def since(self, checkpoints: Sequence[Checkpoint], entry_id: str | None) -> list[Checkpoint]:
        """The checkpoints of the present branch that were taken after the entry."""
        earlier = {one.id for one in on_branch(checkpoints, self.branch_to(entry_id))}
        return [one for one in on_branch(checkpoints, self._session.branch()) if one.id not in earlier]

    async def plan(self, request: RestoreRequest) -> RestorePlan:
        """Work out a restore, without changing any file."""
        return await self._run(partial(make_plan, self.store, request))

    async def list_changes(self, request: RestoreRequest) -> ChangeList:
        """The changes that the request would take back, and those that it would leave out of caution."""
        return await self.describe(await self.plan(replace(request, for_review=True)))

    async def describe(self, plan: RestorePlan) -> ChangeList:
        """The changes that the plan takes back."""
        return await self._run(partial(list_changes, self.store, plan))

    async def staging_notes(self, request: RestoreRequest, plan: RestorePlan) -> list[str]:
        """What the user should know about git's index, which a restore leaves as it is."""
        return await self._run(partial(staging_notes, self.store.root, request, plan))

    def new_restore(self, kind: Literal["rewind", "revert"], title: str, files: dict[str, FileChange]) -> Checkpoint:
        """The checkpoint for a restore that starts from the present leaf."""
        session = self._session
        leaf_key = key_of(session.entry(session.leaf_id)) if session.leaf_id else ""
        state = read_git_state(self.store.root)
        return Checkpoint(
            kind, leaf_key, session.id, changes=dict(files), git_before=state, git_after=state, title=title
        )

    async def carry_out(self, checkpoint: Checkpoint, moving: IdleContext | None = None) -> Restore:
        """Restore the files. With `moving`, the conversation goes to the checkpoint's destination too."""
        restore = Restore(self.store, checkpoint)
        try:
            try:
                await self._run(restore.begin)
                if moving and not await moving.navigate_tree(checkpoint.destination):
                    raise LullError("an extension stopped the move")
            except LullError as error:
                await self._run(restore.cancel)
                raise LullError(f"nothing was changed, because {error}") from None
            await self._run(restore.apply)
        finally:
            await self._run(restore.release)  # after `apply`, which Esc does not stop
        self._recorder.make_room()
        return restore

    async def mark_taken_back(self, checkpoint: Checkpoint) -> None:
        """Note that /redo is done with this restore."""
        checkpoint.taken_back = True
        await self._run(partial(self.store.journal.write, checkpoint))

    async def finish_restores(self, ctx: IdleContext) -> None:
        """Finish the project's restores that were cut short, and tell the user."""
        for restore in await self._run(partial(unfinished_restores, self.store)):
            checkpoint = restore.checkpoint
            try:
                await self._recorder.in_worker(restore.resume)
            except OSError:
                continue  # another Lull is carrying it out
            try:
                await self._run(restore.apply)
            finally:
                await self._run(restore.release)
            leaf_id = ctx.session.leaf_id
            has_not_moved = leaf_id is not None and key_of(ctx.session.entry(leaf_id)) == checkpoint.entry
            if checkpoint.kind == "rewind" and checkpoint.session == ctx.session.id and has_not_moved:
                await ctx.navigate_tree(checkpoint.destination)
            restored = checkpoint.changes.keys() - restore.failures.keys()
            state = "is still unfinished" if restore.lacks_room else "has now been finished"
            text = f"A restore that was cut short {state}: {counted(len(restored), 'file')} ({name_files(restored)})."
            ctx.ui.notify(" ".join([text, *describe_failures(restore)]), "warning")

    async def tell_model(self, opening: str, paths: Sequence[str]) -> None:
        """Have the model told about these files with the next prompt."""
        lines = [opening, *(f"- {path}" for path in paths[:MAX_FILES_FOR_MODEL])]
        if len(paths) > MAX_FILES_FOR_MODEL:
            lines.append(f"and {len(paths) - MAX_FILES_FOR_MODEL:,} more")
        lines.append("Read them again before you rely on them.")
        # One message holds them all, since each waiting message takes a row above the editor.
        earlier = self._pi.pending_messages()
        await self._pi.send_message("\n".join([*(message.text for message in earlier), *lines]), display=False)
        for message in earlier:
            await self._pi.cancel_message(message.key)

    async def _revert_to(self, file: FileDiff, wanted: dict[str, bytes | None]) -> None:
        checkpoints = await self.checkpoints()
        files = await self._run(partial(self._changes_to, file, wanted, checkpoints))
        checkpoint = self.new_restore("revert", f"review of {name_files(wanted)}", files)
        checkpoint.made_by = "review"
        restore = await self.carry_out(checkpoint)
        if restore.failures:
            raise LullError(" ".join(describe_failures(restore)))
        extent = "your changes to" if file.old in wanted.values() else "part of your changes to"
        await self.tell_model(f"The user took back {extent} these files:", sorted(wanted))

    def _changes_to(
        self, file: FileDiff, wanted: dict[str, bytes | None], checkpoints: Sequence[Checkpoint]
    ) -> dict[str, FileChange]:
        files = {}
        for path, data in wanted.items():
            present, present_data = self.store.read(path)
            listed = file.new if path == file.path else None
            if present_data != listed or (present and not present.content):
                raise LullError(f"{name_files([path])} has changed since it was listed, so nothing was changed")
            if data is None:
                files[path] = FileChange(present, None)
                continue
            content = self.store.contents.save(data)
            # The permissions are those that this content had, or else the file's present or last ones.
            olds = [one.changes[path].old for one in reversed(checkpoints) if path in one.changes]
            candidates = [*(old for old in olds if old and old.content == content), present, *olds]
            model = next(version for version in candidates if version)
            files[path] = FileChange(present, model._replace(content=content, identity=""))
        return files

    def _read(self) -> list[Checkpoint]:
        by_id = {one.id: one for one in self.store.journal.read()} | self._recorder.unwritten
        return sorted(by_id.values(), key=lambda checkpoint: checkpoint.started)

    async def _run(self, function: Callable[[], T]) -> T:
        """Run `function` in the project's thread. Cancelling the caller does not stop it."""
        try:
            return await asyncio.shield(self._recorder.in_worker(function))
        except (OSError, LullError) as error:
            # Always the base class: a subclass would be reported as a fault of the extension.
            raise LullError(describe_failure(error)) from None


def is_prompt(entry: Entry) -> bool:
    """Whether the user typed it, or a command that they typed sent it."""
    if entry.role in ("assistant", "toolResult"):
        return False  # without reading it from the file
    if isinstance(entry.message, CustomMessage):
        return entry.message.route == "command"
    return isinstance(entry.message, UserMessage)


def describe_failures(restore: Restore) -> list[str]:
    """A sentence for each cause that kept files from being restored."""
    sentences = []
    for cause, paths in group_by_reason(restore.failures).items():
        sentences.append(f"Could not restore {name_files(paths)}: {cause}.")
    if restore.lacks_room:
        sentences.append("Make room, and the next /undo, /redo or start of Lull finishes it.")
    return sentences
