"""`/undo`, `/redo` and `/diff`: where they go, and what the user is shown and asked."""

import asyncio
import os
from collections.abc import Callable, Sequence
from functools import partial

from lull import CommandContext, CustomMessage, Entry, IdleContext, LullError, NotFoundError, ShellMessage, UserMessage

from .journal import Span, key_of, on_branch
from .recorder import Recorder
from .restore import Restore, carry_out, prepare
from .store import Unavailable

MOST_LISTED = 200
MOST_DIFF_BYTES = 400_000


class Rewind:
    def __init__(self, recorder: Recorder, ctx: CommandContext) -> None:
        self._recorder, self._ctx = recorder, ctx
        self._store, self._journal, self._session = recorder.store, recorder.journal, ctx.session

    async def undo(self, args: str) -> str:
        words, yes = _parse(args, 1, "/undo [ENTRY_ID] [--yes]")

        async def go_back(ctx: IdleContext) -> str:
            spans = await self._spans()
            target, place = self._place_of(self._entry(words[0]) if words else self._last_input(spans, "undo"))
            here, there = on_branch(spans, self._session.branch()), on_branch(spans, self._branch_to(target))
            shared = {span.id for span in here} & {span.id for span in there}
            undone, redone = ([span for span in side if span.id not in shared] for side in (here, there))
            plan = partial(prepare, self._store, undone, redone)
            if (restore := await self._agree(plan, f"Go back to {place}?", yes, "/undo")) is None:
                return "Nothing was changed."
            return f"Went back to {place}: {await self._move(ctx, target, restore)} /redo takes this back."

        return await self._ctx.when_idle(go_back)

    async def redo(self, args: str) -> str:
        _, yes = _parse(args, 0, "/redo [--yes]")

        async def go_forward(ctx: IdleContext) -> str:
            own = [span for span in await self._spans() if span.kind == "restore" and span.session == ctx.session.id]
            if (last := next((span for span in reversed(own) if not span.reverted), None)) is None:
                raise LullError("there is no /undo to take back in this session")
            plan = partial(prepare, self._store, [last])
            if (restore := await self._agree(plan, "Take back the last rewind?", yes, "/redo")) is None:
                return "Nothing was changed."
            # Edits that this overwrites exist nowhere else, so then it can be taken back in its turn.
            done = await self._move(ctx, last.entry.partition("@")[0] or None, restore, record=bool(restore.edited))
            last.reverted = True
            await self._recorder.work(partial(self._journal.write, last))
            return f"Took back the rewind: {done}" + " /redo brings your edits back." * bool(restore.edited)

        return await self._ctx.when_idle(go_forward)

    async def diff(self, args: str) -> str:
        words, _ = _parse(args, 1, "/diff [last|ENTRY_ID]")
        spans = await self._spans()
        changes = on_branch(spans, self._session.branch())
        if words:
            start = self._last_input(spans, "compare") if words == ["last"] else self._entry(words[0])
            earlier = {span.id for span in on_branch(spans, self._branch_to(self._place_of(start)[0]))}
            changes = [span for span in changes if span.id not in earlier]

        def compare() -> str:
            restore = prepare(self._store, changes)
            patch = self._store.git("diff-tree", "-p", "--no-renames", "--no-ext-diff", restore.result, restore.now)
            notes = [f"Includes edits made outside this session: {_some(restore.edited)}"] if restore.edited else []
            notes += [f"Not shown, as no checkpoint holds them: {_some(restore.skipped)}"] if restore.skipped else []
            if len(patch) > MOST_DIFF_BYTES:
                patch = patch[:MOST_DIFF_BYTES].rpartition(b"\n")[0]
                notes.append(f"The diff is cut off here. It covers {_some(set(restore.files))}")
            return "\n\n".join([patch.decode(errors="replace").rstrip("\n") or "No file has changed.", *notes])

        try:
            return await self._recorder.work(compare) if changes else "No file has changed."
        except Unavailable as error:
            raise LullError(f"there is no diff: {error}") from None

    async def _spans(self) -> list[Span]:
        if self._recorder.off:
            raise LullError(f"checkpoints are off ({self._recorder.off}); /tree moves without the files")
        try:
            spans = await self._recorder.work(self._journal.read)
        except LullError as error:
            raise LullError(f"the checkpoints cannot be read: {error}") from None
        # What was running when Lull was killed had ended by the time that its session took the next snapshot.
        following: dict[str, str] = {}
        for span in reversed(spans):
            span.after = span.after or following.get(span.session)
            following[span.session] = span.before
        return spans

    def _entry(self, entry_id: str) -> Entry:
        try:
            return self._session.entry(entry_id)
        except NotFoundError as error:
            raise LullError(f"{error}; pick one in /tree") from None

    def _branch_to(self, entry_id: str | None) -> list[Entry]:
        return self._session.branch(entry_id) if entry_id else []

    def _last_input(self, spans: Sequence[Span], verb: str) -> Entry:
        """A !command that changed nothing, such as a look at what the agent did, is passed over."""
        shells = {span.entry for span in spans if span.kind == "shell"}
        for entry in reversed(self._session.branch()):
            message = entry.message
            by_command = isinstance(message, CustomMessage) and message.route == "command"
            if isinstance(message, UserMessage) or by_command or key_of(entry) in shells:
                return entry
        raise LullError(f"there is nothing to {verb} yet")

    def _place_of(self, entry: Entry) -> tuple[str | None, str]:
        """Going to a prompt or a !command means standing just before it."""
        message = entry.message
        if isinstance(message, ShellMessage):
            return entry.parent_id, f"before {_quoted(f'!{message.command}')}"
        if isinstance(message, UserMessage) or (isinstance(message, CustomMessage) and message.route == "command"):
            return entry.parent_id, f"before {_quoted(message.text)}"
        return entry.id, _quoted(message.text) if message and message.text.strip() else f"the entry {entry.id}"

    async def _agree(self, plan: Callable[[], Restore], title: str, yes: bool, command: str) -> Restore | None:
        try:
            restore = await self._recorder.work(plan)
            while not yes:
                preview = await self._recorder.work(partial(self._preview, restore))
                if not self._ctx.has_ui:
                    raise LullError(f"{title}\n{preview}\nNothing was changed. To go ahead, add --yes to {command}")
                if not await self._ctx.ui.confirm(title, preview):
                    return None
                shown, restore = restore, await self._recorder.work(plan)
                yes = restore.files == shown.files  # else one was saved while the question was open
        except LullError as error:
            raise LullError(str(error)) from None  # of whatever kind, it is no fault of the extension's
        return restore

    def _preview(self, restore: Restore) -> str:
        counts = {}
        for row in self._store.git("diff-tree", "-r", "-z", "--numstat", restore.now, restore.result).split(b"\0")[:-1]:
            added, removed, path = os.fsdecode(row).split("\t", 2)
            counts[path] = "binary" if added == "-" else f"+{added} −{removed}"
        lines = [f"Warning: this overwrites your own later edits to {_some(restore.edited)}"] if restore.edited else []
        for path, (now, then) in list(restore.files.items())[:MOST_LISTED]:
            verb = "delete" if then is None else "recreate" if now is None else "restore"
            lines.append(f"{verb:<9}{_printable(path)}  {counts.get(path, '')}")
        if len(restore.files) > MOST_LISTED:
            lines.append(f"and {len(restore.files) - MOST_LISTED:,} more")
        if not restore.files:
            lines.append("No file changes; only the conversation moves.")
        if restore.skipped:
            lines.append(f"Left as they are, being ignored or outside the project: {_some(restore.skipped)}")
        return "\n".join(lines)

    async def _move(self, ctx: IdleContext, target: str | None, restore: Restore, *, record: bool = True) -> str:
        leaf = self._session.leaf_id
        left = key_of(self._session.entry(leaf)) if leaf else ""
        span = Span("restore", left, restore.now, restore.result, self._session.id)

        def write() -> list[str]:
            if record:
                self._journal.write(span)
            return carry_out(self._store, restore)

        if not await ctx.navigate_tree(target):
            raise LullError("an extension stopped the move, so nothing was changed")
        failures = await asyncio.shield(self._recorder.work(write))  # Esc must not part files from conversation
        count = len(restore.files) - len(failures)
        text = f"{count:,} file{'s' * (count != 1)} restored." if restore.files else "no file had changed."
        if restore.edited:
            text += f" Your later edits to {_some(restore.edited)} were overwritten."
        if restore.skipped:
            text += f" Left as they are: {_some(restore.skipped)}."
        if failures:
            raise LullError(f"{text} These could not be restored: {_some(set(failures))}. /redo takes the rest back")
        return text


def _parse(args: str, most: int, usage: str) -> tuple[list[str], bool]:
    words = [word for word in args.split() if word not in ("--yes", "-y")]
    if len(words) > most or any(word.startswith("-") for word in words):
        raise LullError(f'"{args}" is not understood; use {usage}')
    return words, len(words) < len(args.split())


def _printable(path: str) -> str:
    return path if path.isprintable() else ascii(path)


def _some(paths: set[str]) -> str:
    more = f" and {len(paths) - 8:,} more" if len(paths) > 8 else ""
    return ", ".join(map(_printable, sorted(paths)[:8])) + more


def _quoted(text: str) -> str:
    line = " ".join(text.split())
    return f'"{line if len(line) <= 40 else line[:39] + "…"}"'
