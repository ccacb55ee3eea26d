"""`/undo`, `/redo` and `/diff`: where they go, and what the user and the model are told."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lull import (
    CommandContext,
    CommandResult,
    Entry,
    IdleContext,
    LullError,
    NotFoundError,
    ShellMessage,
    ToolResultMessage,
    UserMessage,
    counted,
    escape_name,
    one_line,
)

from .arguments import Arguments, meanings, parse
from .journal import Checkpoint, entry_id_in, on_branch
from .phrases import group_by_reason, name_files, name_files_by_folder
from .plan import CLEARED, RestoreRequest, is_among
from .question import Agreed, ask, prepare
from .restore import Restore
from .service import Rewind, describe_failures, is_prompt

MAX_DIFF_CHARACTERS = 400_000
MAX_RESTORES_LISTED = 20
_UNDO_USAGE = "/undo [PATH... | ENTRY_ID] [--files] [--keep PATH] [--force] [--yes]"
_REDO_USAGE = "/redo [list | ID] [--keep PATH] [--force] [--yes]"
_HOW_TO_REDO = "/redo takes this back."
_RESTORE_NAMES = {"undo": "/undo", "redo": "/redo", "review": "revert"}
_DECLINED = "Nothing was changed."


@dataclass(frozen=True)
class _Destination:
    """Where in the conversation an undo goes, and what the user is told that place is."""

    entry_id: str | None  # the new leaf; None is the place before the first entry
    description: str


class RewindCommands:
    """Carries out one use of a command, in the session of `ctx`."""

    def __init__(self, rewind: Rewind, ctx: CommandContext) -> None:
        self._rewind = rewind
        self._ctx = ctx
        self._session = ctx.session

    async def undo(self, args: str) -> str:
        """Go back to an entry or to before the last input: with the conversation, or only in some or all files."""
        arguments = parse(args, _UNDO_USAGE, ("--yes", "--files", "--keep", "--force"))

        async def go_back(ctx: IdleContext) -> str:
            await self._rewind.finish_restores(ctx)
            entry = self._named_entry(arguments.words)
            checkpoints = await self._rewind.checkpoints(self._rewind.branch_to(entry.id if entry else None))
            only = [] if entry else self._changed_places(arguments.words, checkpoints)
            if only or "--files" in arguments.flags:
                entry = entry or await self._last_input_with_changes(checkpoints, only)
                return await self._undo_files(entry, checkpoints, only, arguments)
            return await self._undo_all(ctx, entry or self._last_input(checkpoints, "undo"), checkpoints, arguments)

        return await self._ctx.when_idle(go_back)

    async def redo(self, args: str) -> str:
        """Take back this session's last restore, or any session's by its id."""
        arguments = parse(args, _REDO_USAGE, ("--yes", "--keep", "--force"))
        if len(arguments.words) > 1:
            raise LullError(f'"{args}" is not understood; use {_REDO_USAGE}')

        async def go_forward(ctx: IdleContext) -> str:
            await self._rewind.finish_restores(ctx)
            checkpoints = await self._rewind.checkpoints()
            restores = [one for one in checkpoints if one.is_restore]
            if arguments.words == ["list"]:
                return _list_restores(restores) or "No file has been restored in this project."
            if arguments.words:
                return await self._redo(None, _restore_with_id(restores, arguments.words[0]), checkpoints, arguments)
            last = _last_restore(restores, self._session.id)
            return await self._redo(ctx if last.kind == "rewind" else None, last, checkpoints, arguments)

        return await self._ctx.when_idle(go_forward)

    async def diff(self, args: str) -> CommandResult:
        """Show what the session has changed: in all, since the last input or since an entry, and in which files."""
        words = parse(args, "/diff [last | ENTRY_ID] [PATH...]", ()).words
        checkpoints = await self._rewind.checkpoints()
        start = self._last_input(checkpoints, "compare") if words[:1] == ["last"] else self._named_entry(words[:1])
        only = self._changed_places(words[1:] if start else words, checkpoints, must_match=False)
        undone = self._rewind.since(checkpoints, _destination_of(start).entry_id if start else None)
        changes = await self._rewind.list_changes(RestoreRequest(undone))
        files = [
            file
            for file in changes.files
            if not only or is_among(file.path, only) or is_among(file.renamed_from or file.path, only)
        ]
        notes = list(changes.notes)
        if not files:
            subject = f"in {name_files(only)}" if only else "to any file"
            nothing = f"No change is recorded {subject}." if notes or only else "No file has changed."
            return CommandResult("\n\n".join([nothing, *notes]))
        during_command = [file.path for file in files if file.during_command]
        if during_command:
            notes.append(f"Changed while a command ran: {name_files(during_command)}")
        cautions = {file.path: file.caution for file in files if file.caution}
        for reason, paths in group_by_reason(cautions).items():
            notes.append(f"Left by /undo without --force ({reason}): {name_files_by_folder(paths)}")
        patch = ""
        for file in files:
            patch += file.patch()
            if len(patch) > MAX_DIFF_CHARACTERS:
                patch = patch[:MAX_DIFF_CHARACTERS].rpartition("\n")[0]
                notes.append(f"The diff is cut off here. It covers {name_files([one.path for one in files])}")
                break
        return CommandResult("\n\n".join([patch.removesuffix("\n"), *notes]), kind="diff")

    async def _undo_all(
        self, ctx: IdleContext, entry: Entry, checkpoints: Sequence[Checkpoint], arguments: Arguments
    ) -> str:
        destination = _destination_of(entry)
        request = self._request_for(destination, checkpoints)
        agreed = await self._agree(request, f"Go back to {destination.description}?", arguments, "/undo")
        if agreed is None:
            return _DECLINED
        checkpoint = self._rewind.new_restore("rewind", f"undo to {destination.description}", agreed.plan.files)
        checkpoint.destination = destination.entry_id
        restore = await self._rewind.carry_out(checkpoint, ctx)
        if isinstance(entry.message, UserMessage) and not ctx.ui.editor_text:
            ctx.ui.set_editor_text(entry.message.text)
        staying = sorted({*agreed.plan.doubted, *agreed.plan.left, *restore.failures})
        if staying:
            opening = "The user took back a later part of this conversation. What it did to these files stays:"
            await self._rewind.tell_model(opening, staying)
        return _report(f"Went back to {destination.description}", agreed, restore, arguments, _HOW_TO_REDO)

    async def _undo_files(
        self, entry: Entry, checkpoints: Sequence[Checkpoint], only: Sequence[str], arguments: Arguments
    ) -> str:
        destination = _destination_of(entry)
        request = replace(self._request_for(destination, checkpoints), only=only)
        subject = f"{name_files(only) if only else 'the files'} back to {destination.description}"
        agreed = await self._agree(request, f"Take {subject}? The conversation stays.", arguments, "/undo")
        if agreed is None:
            return _DECLINED
        if not agreed.plan.files:
            return f"No file was restored.\n{agreed.preview.text()}".rstrip()
        restore = await self._rewind.carry_out(self._rewind.new_restore("revert", f"took {subject}", agreed.plan.files))
        opening = f"The user took back your changes to these files, to how they were {destination.description}:"
        await self._rewind.tell_model(opening, list(restore.checkpoint.changes))
        return _report(f"Took {subject}", agreed, restore, arguments, _HOW_TO_REDO)

    async def _redo(
        self, moving: IdleContext | None, last: Checkpoint, checkpoints: Sequence[Checkpoint], arguments: Arguments
    ) -> str:
        """Take back a restore. With `moving`, the conversation returns too, so what was done since is undone."""
        destination = entry_id_in(last.entry)
        undone = [last]
        if moving:
            undone += [one for one in self._rewind.since(checkpoints, destination) if one.started > last.started]
        name = _RESTORE_NAMES[last.made_by]
        agreed = await self._agree(RestoreRequest(undone), f"Take back the {name}?", arguments, "/redo")
        if agreed is None:
            return _DECLINED
        checkpoint = self._rewind.new_restore("rewind" if moving else "revert", "redo", agreed.plan.files)
        checkpoint.made_by = "redo"
        checkpoint.destination = destination
        # Edits that this overwrites exist nowhere else, so then the next /redo takes it back in its turn.
        checkpoint.taken_back = not agreed.plan.overwritten
        restore = await self._rewind.carry_out(checkpoint, moving)
        if not arguments.words:
            await self._rewind.mark_taken_back(last)
        if not moving and checkpoint.changes:
            await self._rewind.tell_model(
                "The user took back an undo, which changed these files:", list(checkpoint.changes)
            )
        closing = "/redo brings your edits back." if agreed.plan.overwritten else ""
        return _report(f"Took back the {name}", agreed, restore, arguments, closing)

    def _request_for(self, destination: _Destination, checkpoints: Sequence[Checkpoint]) -> RestoreRequest:
        here = {one.id for one in on_branch(checkpoints, self._session.branch())}
        there = on_branch(checkpoints, self._rewind.branch_to(destination.entry_id))
        undone = self._rewind.since(checkpoints, destination.entry_id)
        return RestoreRequest(undone, [one for one in there if one.id not in here])

    async def _agree(self, request: RestoreRequest, title: str, arguments: Arguments, command: str) -> Agreed | None:
        request = replace(request, kept=self._changed_places(arguments.kept, [*request.undone, *request.redone]))
        if "--force" in arguments.flags:
            paths = {path for one in (*request.undone, *request.redone) for path in one.changes}
            request = replace(request, despite_doubts=paths)
        if "--yes" in arguments.flags:
            agreed: Agreed | None = await prepare(self._rewind, request)
        else:
            agreed = await ask(self._ctx, self._rewind, request, title, command)
        if agreed and not agreed.plan.files and CLEARED in agreed.plan.left.values():
            raise LullError("the checkpoints that go back that far have been cleared; /tree can move without the files")
        return agreed

    def _named_entry(self, words: Sequence[str]) -> Entry | None:
        if len(words) != 1:
            return None
        try:
            return self._session.entry(words[0])
        except NotFoundError:
            return None

    def _changed_places(
        self, words: Sequence[str], checkpoints: Sequence[Checkpoint], *, must_match: bool = True
    ) -> list[str]:
        """The files and folders that the words name, as the journal spells them."""
        store = self._rewind.store
        changed = {path for one in checkpoints for path in one.changes}
        places = []
        for word in words:
            paths = meanings(word, self._ctx.cwd, store.root)
            names = [store.name_of(path) for path in paths]
            matching = [name for name in names if any(is_among(path, [name]) for path in changed)]
            if not matching and (must_match or not paths[-1].exists()):
                raise LullError(
                    f'this session has no entry "{word}", and no recorded change to such a file; see /tree or /diff'
                )
            places.append((matching or names)[0])
        return places

    def _last_input(self, checkpoints: Sequence[Checkpoint], verb: str) -> Entry:
        inputs = self._rewind.inputs(checkpoints)
        if not inputs:
            raise LullError(f"there is nothing to {verb} yet")
        return inputs[-1]

    async def _last_input_with_changes(self, checkpoints: Sequence[Checkpoint], only: Sequence[str]) -> Entry:
        """The last input whose changes to these paths are still there, so that each use goes one further back."""
        for entry in reversed(self._rewind.inputs(checkpoints)):
            undone = self._rewind.since(checkpoints, entry.parent_id)
            if not only and not any(one.kind == "revert" for one in undone):
                return entry
            plan = await self._rewind.plan(RestoreRequest(undone, only=only))
            if plan.files or plan.doubted or plan.left:
                return entry
        raise LullError(f"no recorded change to {name_files(only) or 'the files'} is left to take back")


def _report(opening: str, agreed: Agreed, restore: Restore, arguments: Arguments, closing: str) -> str:
    """What a restore did. Without a question before it, this is where every file is named."""
    plan = agreed.plan
    restored = len(agreed.preview.rows.keys() - restore.failures.keys())  # a rename has two paths, and one row
    sentences = [f"{opening}: {counted(restored, 'file') if restored else 'no file'} restored."]
    if plan.overwritten:
        sentences.append(f"Your later edits to {name_files(plan.overwritten)} were overwritten.")
    sentences += [*describe_failures(restore), closing]
    preview = agreed.preview._replace(warnings=[])
    if preview.doubted_rows and closing == _HOW_TO_REDO:
        preview = preview._replace(notes=[*preview.notes, "To take back all: /redo, then /undo again with --force."])
    if "--yes" not in arguments.flags:
        preview = preview._replace(rows={})
    text = f"{' '.join(sentences).rstrip()}\n{preview.text()}".rstrip()
    if restore.failures:
        raise LullError(text)
    return text


def _last_restore(restores: Sequence[Checkpoint], session_id: str) -> Checkpoint:
    for restore in reversed(restores):
        if restore.session == session_id and not restore.taken_back:
            return restore
    others = _list_restores([one for one in restores if one.session != session_id])
    raise LullError(f"there is no /undo to take back in this session\n{others}".rstrip())


def _restore_with_id(restores: Sequence[Checkpoint], wanted: str) -> Checkpoint:
    for restore in restores:
        if restore.id == wanted:
            return restore
    raise LullError(f'this project has no restore "{wanted}"; see /redo list')


def _list_restores(restores: Sequence[Checkpoint]) -> str:
    lines = []
    for restore in [one for one in restores if one.changes][-MAX_RESTORES_LISTED:]:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(restore.started))
        lines.append(f"{restore.id}  {when}  {restore.title or 'undo'}: {name_files(restore.changes)}")
    if lines:
        lines.append("/redo ID brings back what one of these removed or overwrote.")
    return "\n".join(lines)


def _destination_of(entry: Entry) -> _Destination:
    """Going to a prompt or a !command means standing just before it."""
    message = entry.message
    if isinstance(message, ShellMessage):
        return _Destination(entry.parent_id, "before " + _quoted(f"!{message.command}"))
    if message and is_prompt(entry):
        return _Destination(entry.parent_id, "before " + _quoted(message.text))
    if isinstance(message, ToolResultMessage):
        return _Destination(entry.id, f"the end of that {escape_name(message.name)} call")
    if message and message.text.strip():
        return _Destination(entry.id, _quoted(message.text))
    return _Destination(entry.id, "that step")


def _quoted(text: str) -> str:
    return f'"{one_line(text, 40)}"'
