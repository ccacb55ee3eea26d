"""`/undo`, `/redo` and `/diff`: where they go, and what the user is shown and asked."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from lull import (
    CommandContext,
    CommandResult,
    CustomMessage,
    Entry,
    IdleContext,
    LullError,
    NotFoundError,
    ShellMessage,
    UserMessage,
    counted,
    escape_name,
    one_line,
)

from .journal import Span, entry_id_in, key_of, on_branch
from .recorder import Recorder
from .restore import Restore, apply_restore, plan_restore
from .store import CheckpointsUnavailable, FileChange

MAX_FILES_IN_PREVIEW = 200
MAX_FILES_IN_SENTENCE = 8
MAX_DIFF_BYTES = 400_000
_NO_CHANGE = "No file has changed."


@dataclass(frozen=True)
class _Arguments:
    word: str | None
    yes: bool  # --yes was given


@dataclass(frozen=True)
class _Destination:
    entry_id: str | None  # the new leaf; None is the place before the first entry
    description: str


class RewindCommands:
    """Carries out one use of a command, in the session of `ctx`."""

    def __init__(self, recorder: Recorder, ctx: CommandContext) -> None:
        self._recorder = recorder
        self._ctx = ctx
        self._store = recorder.store
        self._journal = recorder.journal
        self._session = ctx.session

    async def undo(self, args: str) -> str:
        """Go back to an entry, or to before the last input, with the files as they were there."""
        arguments = _parse(args, "/undo [ENTRY_ID] [--yes]", max_words=1)

        async def go_back(ctx: IdleContext) -> str:
            spans = await self._read_spans()
            entry = self._entry(arguments.word) if arguments.word else self._last_input(spans, "undo")
            destination = _destination_of(entry)
            here = on_branch(spans, self._session.branch())
            there = on_branch(spans, self._branch_to(destination.entry_id))
            plan = partial(plan_restore, self._store, undone=_without(here, there), redone=_without(there, here))
            restore = await self._confirm(plan, f"Go back to {destination.description}?", arguments.yes, "/undo")
            if restore is None:
                return "Nothing was changed."
            outcome = await self._move(ctx, destination.entry_id, restore)
            return f"Went back to {destination.description}: {outcome} /redo takes this back."

        return await self._ctx.when_idle(go_back)

    async def redo(self, args: str) -> str:
        """Take back this session's last restore."""
        arguments = _parse(args, "/redo [--yes]", max_words=0)

        async def go_forward(ctx: IdleContext) -> str:
            last = _last_restore(await self._read_spans(), ctx.session.id)
            plan = partial(plan_restore, self._store, undone=[last])
            restore = await self._confirm(plan, "Take back the last rewind?", arguments.yes, "/redo")
            if restore is None:
                return "Nothing was changed."
            # Edits that this overwrites exist nowhere else, so then it can be taken back in its turn.
            outcome = await self._move(ctx, entry_id_in(last.entry), restore, record=bool(restore.edited))
            last.reverted = True
            await self._recorder.with_store(partial(self._journal.write, last))
            if restore.edited:
                outcome += " /redo brings your edits back."
            return f"Took back the rewind: {outcome}"

        return await self._ctx.when_idle(go_forward)

    async def diff(self, args: str) -> CommandResult:
        """Show what the session has changed: in all, since the last input, or since an entry."""
        since = _parse(args, "/diff [last|ENTRY_ID]", max_words=1).word
        spans = await self._read_spans()
        changes = on_branch(spans, self._session.branch())
        if since:
            start = self._last_input(spans, "compare") if since == "last" else self._entry(since)
            earlier = on_branch(spans, self._branch_to(_destination_of(start).entry_id))
            changes = _without(changes, earlier)
        if not changes:
            return CommandResult(_NO_CHANGE)
        try:
            return await self._recorder.with_store(partial(self._diff_of, changes))
        except CheckpointsUnavailable as error:
            raise LullError(f"there is no diff: {error}") from None

    def _diff_of(self, changes: Sequence[Span]) -> CommandResult:
        restore = plan_restore(self._store, undone=changes)
        patch = self._store.git("diff-tree", "-p", "--no-renames", "--no-ext-diff", restore.result, restore.now)
        notes = []
        if restore.edited:
            notes.append(f"Includes edits made outside this session: {_name_files(restore.edited)}")
        if restore.skipped:
            notes.append(f"Not shown, as no checkpoint holds them: {_name_files(restore.skipped)}")
        if not patch:
            return CommandResult("\n\n".join([_NO_CHANGE, *notes]))
        if len(patch) > MAX_DIFF_BYTES:
            patch = patch[:MAX_DIFF_BYTES].rpartition(b"\n")[0]
            notes.append(f"The diff is cut off here. It covers {_name_files(restore.files)}")
        text = patch.decode(errors="replace").rstrip("\n")
        return CommandResult("\n\n".join([text, *notes]), kind="diff")

    async def _read_spans(self) -> list[Span]:
        if self._recorder.why_off:
            raise LullError(f"checkpoints are off ({self._recorder.why_off}); /tree moves without the files")
        try:
            spans = await self._recorder.with_store(self._journal.read)
        except LullError as error:
            raise LullError(f"the checkpoints cannot be read: {error}") from None
        # What was running when Lull was killed had ended by the time that its session took the next snapshot.
        next_snapshot: dict[str, str] = {}  # by session
        for span in reversed(spans):
            span.after = span.after or next_snapshot.get(span.session)
            next_snapshot[span.session] = span.before
        return spans

    def _entry(self, entry_id: str) -> Entry:
        try:
            return self._session.entry(entry_id)
        except NotFoundError as error:
            raise LullError(f"{error}; pick one in /tree") from None

    def _branch_to(self, entry_id: str | None) -> list[Entry]:
        if entry_id is None:
            return []
        return self._session.branch(entry_id)

    def _last_input(self, spans: Sequence[Span], verb: str) -> Entry:
        """The last prompt or !command. A !command that changed nothing, such as a look at the files, is passed over."""
        shell_entries = {span.entry for span in spans if span.kind == "shell"}
        for entry in reversed(self._session.branch()):
            if _is_prompt(entry) or key_of(entry) in shell_entries:
                return entry
        raise LullError(f"there is nothing to {verb} yet")

    async def _confirm(self, plan: Callable[[], Restore], title: str, yes: bool, command: str) -> Restore | None:
        """Plan the restore and have the user confirm it. Returns `None` if they decline."""
        try:
            restore = await self._recorder.with_store(plan)
            confirmed = yes
            while not confirmed:
                preview = await self._recorder.with_store(partial(self._preview, restore))
                if not self._ctx.has_ui:
                    raise LullError(f"{title}\n{preview}\nNothing was changed. To go ahead, add --yes to {command}")
                if not await self._ctx.ui.confirm(title, preview):
                    return None
                # A file may have been saved while the question was open, and then it is asked again.
                shown = restore
                restore = await self._recorder.with_store(plan)
                confirmed = restore.files == shown.files
        except LullError as error:
            raise LullError(str(error)) from None  # a subclass would be reported as a fault of the extension
        return restore

    def _preview(self, restore: Restore) -> str:
        line_counts = {}
        numstat = self._store.git("diff-tree", "-r", "-z", "--numstat", restore.now, restore.result)
        for row in numstat.split(b"\0")[:-1]:
            added, removed, path = os.fsdecode(row).split("\t", 2)
            line_counts[path] = "binary" if added == "-" else f"+{added} −{removed}"

        lines = []
        if restore.edited:
            lines.append(f"Warning: this overwrites your own later edits to {_name_files(restore.edited)}")
        for path, change in list(restore.files.items())[:MAX_FILES_IN_PREVIEW]:
            lines.append(f"{_verb_for(change):<9}{escape_name(path)}  {line_counts.get(path, '')}")
        if len(restore.files) > MAX_FILES_IN_PREVIEW:
            lines.append(f"and {len(restore.files) - MAX_FILES_IN_PREVIEW:,} more")
        if not restore.files:
            lines.append("No file changes; only the conversation moves.")
        if restore.skipped:
            lines.append(f"Left as they are, being ignored or outside the project: {_name_files(restore.skipped)}")
        return "\n".join(lines)

    async def _move(self, ctx: IdleContext, entry_id: str | None, restore: Restore, *, record: bool = True) -> str:
        """Move the conversation and restore the files. With `record`, `/redo` can take that back."""
        leaf_id = self._session.leaf_id
        leaf_key = key_of(self._session.entry(leaf_id)) if leaf_id else ""
        span = Span("restore", leaf_key, restore.now, restore.result, self._session.id)

        def write() -> list[str]:
            if record:
                self._journal.write(span)
            return apply_restore(self._store, restore)

        if not await ctx.navigate_tree(entry_id):
            raise LullError("an extension stopped the move, so nothing was changed")
        # Shielded, so that Esc cannot leave the files at one point and the conversation at another.
        failures = await asyncio.shield(self._recorder.with_store(write))
        if restore.files:
            text = f"{counted(len(restore.files) - len(failures), 'file')} restored."
        else:
            text = "no file had changed."
        if restore.edited:
            text += f" Your later edits to {_name_files(restore.edited)} were overwritten."
        if restore.skipped:
            text += f" Left as they are: {_name_files(restore.skipped)}."
        if failures:
            raise LullError(f"{text} These could not be restored: {_name_files(failures)}. /redo takes the rest back")
        return text


def _parse(args: str, usage: str, *, max_words: int) -> _Arguments:
    given = args.split()
    words = [word for word in given if word not in ("--yes", "-y")]
    if len(words) > max_words or any(word.startswith("-") for word in words):
        raise LullError(f'"{args}" is not understood; use {usage}')
    return _Arguments(word=words[0] if words else None, yes=len(words) < len(given))


def _without(spans: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    other_ids = {span.id for span in others}
    return [span for span in spans if span.id not in other_ids]


def _last_restore(spans: Sequence[Span], session_id: str) -> Span:
    for span in reversed(spans):
        if span.kind == "restore" and span.session == session_id and not span.reverted:
            return span
    raise LullError("there is no /undo to take back in this session")


def _is_prompt(entry: Entry) -> bool:
    """Whether the user typed it, or a command that they typed sent it."""
    if isinstance(entry.message, CustomMessage):
        return entry.message.route == "command"
    return isinstance(entry.message, UserMessage)


def _destination_of(entry: Entry) -> _Destination:
    """Going to a prompt or a !command means standing just before it."""
    message = entry.message
    if isinstance(message, ShellMessage):
        return _Destination(entry.parent_id, "before " + _quoted(f"!{message.command}"))
    if message and _is_prompt(entry):
        return _Destination(entry.parent_id, "before " + _quoted(message.text))
    if message and message.text.strip():
        return _Destination(entry.id, _quoted(message.text))
    return _Destination(entry.id, f"the entry {entry.id}")


def _verb_for(change: FileChange) -> str:
    if change.new is None:
        return "delete"
    if change.old is None:
        return "recreate"
    return "restore"


def _name_files(paths: Collection[str]) -> str:
    """The first few paths, and the number of the others."""
    named = sorted(paths)[:MAX_FILES_IN_SENTENCE]
    text = ", ".join(escape_name(path) for path in named)
    if len(paths) > len(named):
        text += f" and {len(paths) - len(named):,} more"
    return text


def _quoted(text: str) -> str:
    return f'"{one_line(text, 40)}"'
