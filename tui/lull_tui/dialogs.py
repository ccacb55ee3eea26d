"""The questions that the session and its extensions put to the user."""

import asyncio
import json
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from rich.cells import chop_cells
from textual.events import Key
from textual.screen import Screen

from lull_extensions.ui import ApprovalAnswer, ApprovalRequest
from lull_runtime.system.safe_text import reveal
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.panel import Panel
from lull_tui.panels.picker import Picker
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.transcript.widget import Transcript
from lull_tui.widgets.rows import GUTTER, Row, rendered
from lull_tui.widgets.scrolling_list import LISTS

if TYPE_CHECKING:
    from lull_tui.app import LullApp

T = TypeVar("T")
_FEW = 9


class TerminalDialogs:
    def __init__(self, app: "LullApp", transcript: Transcript) -> None:
        self._app = app
        self._transcript = transcript
        self._custom: asyncio.Future[Any] | None = None

    async def confirm(self, title: str, message: str) -> bool:
        return await self._ask(title, ChoiceDialog(title, ["Yes", "No"], message, cancel="for no")) == 0

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        if len(options) <= _FEW:
            chosen = await self._ask(title, ChoiceDialog(title, options))
            return None if chosen is None else options[chosen]
        picked = await self._ask(title, Picker(title, options))
        return options[picked.item] if picked else None

    async def input(self, title: str, placeholder: str) -> str | None:
        return await self._ask(title, TextDialog(title, placeholder=placeholder))

    async def editor(self, title: str, text: str) -> str | None:
        return await self._ask(title, TextDialog(title, value=text, lines=True))

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer:
        self._transcript.hold(request.call_id, True)
        try:
            return await self._approve(request)
        finally:
            self._transcript.hold(request.call_id, False)

    async def _approve(self, request: ApprovalRequest) -> ApprovalAnswer:
        options, preview = [*request.choices, "No", "No, and say why"], partial(self._preview, request)
        while True:
            choice = ChoiceDialog(
                request.title, options, request.description, preview=preview, cancel="for no", tone="warning"
            )
            chosen = await self._ask(request.title, choice)
            if chosen is None or chosen <= len(request.choices):
                return ApprovalAnswer(options[chosen] if chosen is not None and chosen < len(request.choices) else None)
            reason = await self._app.dock.ask(TextDialog("Why not?", placeholder="The model will be told", lines=True))
            if reason is not None:
                return ApprovalAnswer(None, reason.strip())

    async def custom(self, screen: Any) -> Any:
        screen = screen() if isinstance(screen, type) else screen
        if not isinstance(screen, Screen):
            raise TypeError(f"ui.custom takes a Textual screen, not {type(screen).__name__}")
        app, answer = self._app, asyncio.get_running_loop().create_future()
        if not app.is_running:
            return None
        self._alert("An extension")
        self._custom, sources = answer, dict(app.stylesheet.source)
        try:
            app.push_screen(screen, lambda result: None if answer.done() else answer.set_result(result))
            return await answer
        except Exception:
            app.stylesheet.source = sources  # broken CSS would fail every later layout
            app.stylesheet.reparse()
            raise
        finally:
            try:
                while len(app.screen_stack) > 1 and app.is_running:
                    await app.pop_screen()
            finally:
                self._custom = None

    def screen_key(self, event: Key) -> bool:
        """Ctrl+C always leaves an extension's screen, and Esc does unless the screen has a use for it."""
        screen = self._app.screen
        own = "escape" in screen.active_bindings or hasattr(screen, "on_key") or hasattr(screen, "key_escape")
        if self._app.dock.keys.action(event.key, LISTS) != "cancel" or (event.key == "escape" and own):
            return False
        if self._custom and not self._custom.done():
            self._custom.set_result(None)
        return True

    def absorb(self, error: Exception) -> bool:
        """While an extension's screen is up, a failure is that extension's to hear of and does not end the app."""
        if self._custom and not self._custom.done():
            self._custom.set_exception(error)
        return self._custom is not None

    async def _ask(self, title: str, panel: Panel[T]) -> T | None:
        if not self._app.is_running:
            return None
        self._alert(title)
        return await self._app.dock.ask(panel, unasked=True)

    def _alert(self, title: str) -> None:
        if self._app.link:
            self._app.link.alerts.needs_answer(title)

    def _preview(self, request: ApprovalRequest, width: int) -> list[Row]:
        text = request.preview
        if text is None:
            text = f"{request.tool} {json.dumps(request.args, indent=2, ensure_ascii=False)}"
        if request.tool != "bash" and text.startswith(("--- ", "@@ ", "diff ")):
            from lull_tui.transcript.diffs import diff_text

            return rendered(diff_text(text, self._app.look), width)
        # Broken at the edge and not between words, so that every space of a command is there to see.
        lines = (chop_cells(line, max(width - 6, 2)) or [""] for line in reveal(text).expandtabs(4).split("\n"))
        return [
            [GUTTER, ("  " if at else "│ ", "border"), (piece, "code")]
            for line in lines
            for at, piece in enumerate(line)
        ]
