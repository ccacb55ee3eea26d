"""The questions that the session and its extensions put to the user."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rich.cells import chop_cells
from rich.segment import Segment

from lull_extensions.ui import ApprovalAnswer, ApprovalRequest
from lull_runtime.system.safe_text import reveal
from lull_tui.extension_screens import ExtensionScreens
from lull_tui.launch_options import Move
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.panel import Panel
from lull_tui.panels.picker import Picker
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.terminal.alerts import Alerts
from lull_tui.terminal.driver import terminal_of
from lull_tui.transcript.palette import Palette
from lull_tui.transcript.widget import Transcript
from lull_tui.view import View
from lull_tui.widgets.rows import GUTTER, Row, rendered

T = TypeVar("T")
_MOST_OPTIONS_WITHOUT_SEARCH = 9
_FILE_HEADER = re.compile(r"--- (a/)?(?P<old_name>.+)\n\+\+\+ (b/)?(?P<name>.+)\n")
_NO = "No"
_NO_WITH_REASON = "No, and say why"
_NO_AND_STOP = "No, and stop"
_EDIT_PREFIX = "Edit the prefix first"


class TerminalDialogs:
    """The terminal's `Dialogs`, `PromptEditor` and `TerminalApp`, which stand behind `ctx.ui` and approvals."""

    def __init__(self, view: View, transcript: Transcript, alerts: Alerts) -> None:
        self._view = view
        self._transcript = transcript
        self._alerts = alerts
        self.screens = ExtensionScreens(view)

    async def confirm(self, title: str, message: str, *, default: bool = True) -> bool:
        """Ask for yes or no. Closing the dialog means no."""
        selected = 0 if default else 1
        chosen = await self._ask(title, ChoiceDialog(title, ["Yes", "No"], message, at=selected, cancel="for no"))
        return chosen == 0

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        """Ask for one of `options`. A long list can be searched."""
        if len(options) <= _MOST_OPTIONS_WITHOUT_SEARCH:
            chosen = await self._ask(title, ChoiceDialog(title, options))
            return None if chosen is None else options[chosen]
        picked = await self._ask(title, Picker(title, options))
        return options[picked.item] if picked else None

    async def input(self, title: str, placeholder: str) -> str | None:
        """Ask for one line of text."""
        return await self._ask(title, TextDialog(title, placeholder=placeholder))

    async def editor(self, title: str, text: str) -> str | None:
        """Let the user edit a text of several lines."""
        return await self._ask(title, TextDialog(title, value=text, lines=True))

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer:
        """Ask whether a tool call may run. The transcript marks the call as waiting meanwhile."""
        self._transcript.set_needs_approval(request.call_id, True)
        try:
            return await self._ask_for_approval(request)
        finally:
            self._transcript.set_needs_approval(request.call_id, False)

    async def custom(self, screen: Any) -> Any:
        """Show an extension's own Textual screen, or an instance of its class. Returns what it is dismissed with."""
        self._alerts.needs_answer("An extension")
        return await self.screens.show(screen)

    @property
    def editor_text(self) -> str:
        """The prompt that is being written, with its pastes in full."""
        return self._view.editor.buffer.value

    def set_editor_text(self, text: str) -> None:
        """Replace the prompt that is being written. The editor's undo key brings the old one back."""
        self._view.editor.recall(text)
        self._view.outbox.save_soon()

    def lend_terminal(self) -> AbstractContextManager[None]:
        """Stop drawing and reading keys for the time of the block."""
        return terminal_of(self._view.app).lend()

    async def edit_file(self, path: Path, line: int | None) -> None:
        """Open a file in the user's editor program, and wait for it to exit."""
        from lull_tui.editor import external_editor

        await external_editor.edit_file(path, terminal_of(self._view.app), line)

    def move_to(self, folder: Path) -> bool:
        """End the app, for the command line to start it again in `folder`. Returns whether it will."""
        if self._view.detacher is None or self._view.detacher.has_detached:
            return False  # a borrowed terminal cannot be handed to the next app
        self._view.move = Move(folder)
        self._view.app.exit(0)
        return True

    def color(self, name: str) -> str | None:
        """The current theme's colour of that name."""
        return self._view.theme.colors.get(name)

    def alert(self, text: str) -> None:
        """Have the terminal show a desktop notification."""
        self._alerts.notify(text)

    def diff_rows(self, diff: str, width: int) -> Iterator[list[Segment]]:
        """Draw a unified diff as the transcript does, in the current theme."""
        from lull_tui.transcript.diffs import diff_rows

        return diff_rows(diff, Palette(self._view.theme, color=not self._view.app.no_color), width)

    async def _ask(self, title: str, panel: Panel[T]) -> T | None:
        if not self._view.app.is_running:
            return None
        self._alerts.needs_answer(title)
        return await self._view.input_area.ask(panel, unasked=True)

    async def _ask_for_approval(self, request: ApprovalRequest) -> ApprovalAnswer:
        own_options = [_NO, _NO_AND_STOP, _NO_WITH_REASON]
        if request.prefix is not None:
            own_options.insert(0, _EDIT_PREFIX)
        options = [*request.choices, *own_options]
        preview = partial(self._preview, request)
        while True:
            choice = ChoiceDialog(
                request.title, options, request.explanation, preview=preview, cancel="for no", tone="warning"
            )
            chosen = await self._ask(request.title, choice)
            if chosen is None:
                return ApprovalAnswer(None)
            if chosen < len(request.choices):
                return ApprovalAnswer(options[chosen])
            answer = await self._complete_answer(options[chosen], request)
            if answer is not None:
                return answer

    async def _complete_answer(self, option: str, request: ApprovalRequest) -> ApprovalAnswer | None:
        """Ask for the text that one of the dialog's own options needs. `None` means back to the question."""
        if option == _NO_WITH_REASON:
            reason = await self._view.ask(TextDialog("Why not?", placeholder="The model will be told", lines=True))
            return None if reason is None else ApprovalAnswer(None, reason.strip())
        if option == _EDIT_PREFIX:
            dialog = TextDialog("Cover commands that start with", value=request.prefix or "", lines=True)
            prefix = await self._view.ask(dialog)
            return None if prefix is None else ApprovalAnswer(None, prefix=prefix)
        return ApprovalAnswer(None, stop=option == _NO_AND_STOP)

    def _preview(self, request: ApprovalRequest, width: int) -> list[Row]:
        text = request.preview
        if text is None:
            text = f"{request.tool} {json.dumps(request.args, indent=2, ensure_ascii=False)}"
        if request.preview_kind == "diff":
            from lull_tui.transcript.diffs import diff_text

            return rendered(diff_text(_without_known_name(text, request.title), self._view.theme), width)
        return _verbatim_rows(text, width)


def _without_known_name(diff: str, title: str) -> str:
    """Drop the two lines that name a diff's only file, if the title names it. They take rows from the change."""
    header = _FILE_HEADER.match(diff)
    if header is None or "\n+++ " in diff[header.end() :]:
        return diff
    is_move = header["old_name"] not in (header["name"], "/dev/null")
    is_named = f" {header['name']} " in f" {title.removesuffix('?')} "
    return diff[header.end() :] if is_named and not is_move else diff


def _verbatim_rows(text: str, width: int) -> list[Row]:
    """Break lines at the edge and not between words, so that every space of a command is there to see."""
    rows: list[Row] = []
    for line in reveal(text).expandtabs(4).split("\n"):
        first, *rest = chop_cells(line, max(width - 6, 2)) or [""]
        rows.append([GUTTER, ("│ ", "border"), (first, "code")])
        for piece in rest:
            rows.append([GUTTER, ("  ", "border"), (piece, "code")])
    return rows
