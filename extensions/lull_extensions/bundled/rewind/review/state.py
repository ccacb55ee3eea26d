"""What the review screen shows: the changed files, the ones that match the search, and the selected one."""

from typing import Literal

from ..diffs import ChangeList, FileDiff
from .diff_pane import DiffPane, DrawDiff
from .summaries import file_name

Scope = Literal["prompt", "session"]


class Review:
    """The state of the screen. It reads no file and changes none."""

    def __init__(self, scope: Scope, changes: ChangeList, draw_diff: DrawDiff) -> None:
        self.scope = scope
        self.changes = changes
        self.search = ""
        self.files: list[FileDiff] = changes.files  # those that match the search
        self.selected = 0
        self.shows_all_notes = False
        self._draw_diff = draw_diff
        self._pane: DiffPane | None = None

    @property
    def pane(self) -> DiffPane | None:
        """The diff of the selected file, if there is one. A file that is only passed over is never laid out."""
        if not self.files:
            return None
        file = self.files[self.selected]
        if self._pane is None or self._pane.file is not file:
            self._pane = DiffPane(file, self._draw_diff)
        return self._pane

    def select(self, index: int) -> None:
        """Select the file with this index, or the nearest one."""
        self.selected = max(0, min(index, len(self.files) - 1))

    def find(self, search: str) -> None:
        """List only the files whose names hold this text. The selected file stays so, if it is among them."""
        selected_path = self.files[self.selected].path if self.files else None
        self.search = search
        self.files = [file for file in self.changes.files if search.casefold() in file_name(file).casefold()]
        paths = [file.path for file in self.files]
        self.select(paths.index(selected_path) if selected_path in paths else self.selected)

    def replace(self, scope: Scope, changes: ChangeList) -> None:
        """Show a fresh list of changes, as near to the same place as it allows."""
        before = self.pane
        self.scope = scope
        self.changes = changes
        self.find(self.search)
        after = self.pane
        if before and after and before.file.path == after.file.path:
            after.selected = max(0, min(before.selected, len(after.hunks) - 1))
