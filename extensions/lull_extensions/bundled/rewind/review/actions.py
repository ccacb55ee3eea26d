"""What the review screen can do to files and to the prompt. Each action returns a line that says what it did."""

import os

from lull import CommandContext, LullError, escape_name

from ..diffs import NOT_WATCHED, ChangeList, FileDiff
from ..service import Rewind
from .hunks import Hunk
from .state import Review, Scope


class ReviewActions:
    """Carries out the screen's keys, and reads a file again after each key that touches it."""

    def __init__(self, ctx: CommandContext, rewind: Rewind, review: Review) -> None:
        self._ctx = ctx
        self._rewind = rewind
        self._review = review

    async def switch_scope(self) -> str:
        """Go from the last prompt to the whole session, or back."""
        scope: Scope = "prompt" if self._review.scope == "session" else "session"
        self._review.replace(scope, await self._rewind.changes(scope))
        return ""

    async def revert(self, file: FileDiff, hunk: Hunk | None) -> str:
        """Take back one hunk, or without one the whole file."""
        self._ctx.require_scope("write", "reverting a change")
        try:
            if hunk is None or file.old is None or file.new is None:
                await self._rewind.revert(file)
                what = escape_name(file.path)
            else:
                await self._rewind.write(file, hunk.reverted(file.old, file.new))
                what = "the hunk"
        finally:
            await self._read_again(file)  # after a refusal too: the file is no longer as it was shown
        return f"Reverted {what}; /redo brings it back."

    async def edit(self, file: FileDiff, hunk: Hunk | None) -> str:
        """Open the file in the user's editor program, at the hunk."""
        if file.new is None:
            raise LullError("This file was deleted; R brings it back.")
        line = hunk.changed_lines()[0] if hunk else None
        try:
            await self._ctx.ui.edit_file(self._review.changes.root / file.path, line)
        finally:
            await self._read_again(file)
        return ""

    def place(self, file: FileDiff, hunk: Hunk | None) -> str:
        """Return a hunk's place as the model's tools would name it, such as "src/cart.py:12-14"."""
        path = file.path
        if not os.path.isabs(path):
            path = os.path.relpath(self._review.changes.root / path, self._ctx.cwd)
        name = escape_name(path)
        if hunk is None or file.new is None:
            return name
        first, last = hunk.changed_lines()
        return f"{name}:{first}" if first == last else f"{name}:{first}-{last}"

    def comment(self, place: str, text: str) -> str:
        """Add a comment to the prompt, on a line of its own."""
        ui = self._ctx.ui
        prompt = ui.editor_text
        if prompt and not prompt.endswith("\n"):
            prompt += "\n"
        # After a word, since a name that begins with "/" or "!" would make the prompt a command.
        ui.set_editor_text(f"{prompt}In {place}: {text}\n")
        return "The comment is in the prompt."

    async def _read_again(self, file: FileDiff) -> None:
        """Bring one file's row up to date. Reading all of a long list would make each key wait."""
        review = self._review
        fresh = await self._rewind.changes(review.scope, only=[file.path, file.renamed_from or file.path])
        by_path = {other.path: other for other in review.changes.files if other is not file}
        by_path.update({other.path: other for other in fresh.files})
        files = [by_path[path] for path in sorted(by_path)]
        notes = list(dict.fromkeys([*review.changes.notes, *fresh.notes]))
        if files and NOT_WATCHED in notes:  # it qualifies an empty list, and only this file's was empty
            notes.remove(NOT_WATCHED)
        review.replace(review.scope, ChangeList(fresh.root, files, notes))
