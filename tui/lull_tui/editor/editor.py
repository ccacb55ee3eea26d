"""The editor at the bottom of the screen: a field with completion and a history."""

from collections.abc import Callable
from pathlib import Path

from textual.events import Key

from lull_runtime.errors import AdmissionError
from lull_runtime.limits import PROMPT_CHARS
from lull_tui.editor.buffer import tidy
from lull_tui.editor.completion import Completion
from lull_tui.editor.field import Field
from lull_tui.editor.saved import PromptHistory
from lull_tui.keys import Keymap
from lull_tui.widgets.rows import Row, Span, joined, rule
from lull_tui.widgets.scrolling_list import LISTS


class Editor:
    def __init__(self, cwd: Path, history: PromptHistory) -> None:
        self.redraw: Callable[[], None] = lambda: None
        self.field = Field(lines=True)
        self.buffer = self.field.buffer
        self.history = history
        self.completion = Completion(self.buffer, cwd, lambda: self.redraw())
        self.cursor = (0, 0)
        self._menu_rows = 0
        self._browsing: list[str] = []  # what was being typed, then the earlier prompts
        self._browsed = 0

    def own_key(self, event: Key, keys: Keymap) -> bool:
        """Whether the editor used up a key that would otherwise send the prompt or stop the run."""
        return self._menu_key(event, keys) or (keys.action(event.key, "Prompt") == "submit" and self._continue_line())

    def _menu_key(self, event: Key, keys: Keymap) -> bool:
        menu, action = self.completion, keys.action(event.key, LISTS)
        if not menu.kind:
            return False
        if menu.count and menu.listing.move(action, menu.count):
            menu.steered = True
            return True
        if action == "cancel" and event.key == "escape" and menu.count:
            menu.close()
            return True
        if keys.action(event.key, "Prompt") != "submit":
            return False
        if menu.kind in ("file", "path"):
            return menu.accept()
        # Enter runs the command. A guess is taken only if it begins with what was typed, or the user picked it.
        if menu.steered or (menu.kind == "command" and self.buffer.text != "/"):
            menu.accept(only_prefix=not menu.steered)
        return False

    def key(self, event: Key, keys: Keymap) -> None:
        action, before = keys.action(event.key, "Prompt", "Editing"), self.buffer.text
        if action == "complete":
            self._complete()
        elif action == "expand_paste":
            self.buffer.expand()
        elif action in ("history_previous", "history_next"):
            self._browse(1 if action == "history_previous" else -1)
        elif not self.field.key(event, keys):
            if action in ("cursor_up", "cursor_down"):
                self._browse(1 if action == "cursor_up" else -1)
        elif self.buffer.text != before:
            self.completion.update()
        else:
            self.completion.close()

    def paste(self, text: str) -> None:
        if len(self.buffer.value) + len(text) > PROMPT_CHARS:
            raise AdmissionError(
                f"a prompt holds at most {PROMPT_CHARS:,} characters; save the paste to a file instead"
            )
        self.field.paste(text)
        self.completion.close()

    def _continue_line(self) -> bool:
        """Turn a backslash before the cursor into a line break, for terminals that have no other way to send one."""
        at = self.buffer.cursor
        if self.buffer.text[at - 1 : at] != "\\":
            return False
        self.buffer.replace(at - 1, at, "\n")
        return True

    def take(self) -> str:
        """Empty the editor. Undo brings the text back."""
        text = self.buffer.value
        self.set("")
        return text

    def set(self, text: str) -> None:
        self.buffer.set(text)
        self.completion.close()
        self._browsing = []
        self.redraw()

    def recall(self, text: str) -> None:
        """Replace the text with an earlier one, collapsed if it is too long to look through."""
        self.buffer.replace(0, len(self.buffer.text), self._compact(text))
        self.completion.close()
        self.redraw()

    def restore(self, text: str) -> None:
        """Put unsent text back, before whatever has been typed since."""
        cursor = len(self.buffer.text) - self.buffer.cursor
        self.buffer.replace(0, 0, self._compact(text) + ("\n\n" if self.buffer.text else ""))
        self.buffer.move(len(self.buffer.text) - cursor)
        self.completion.close()
        self.redraw()

    def click(self, x: int, y: int) -> None:
        if 0 < y < self._menu_rows:
            self.completion.listing.at = self.completion.listing.top + y - 1
            self.completion.accept()
        elif y > self._menu_rows:
            self.field.click(x, y - self._menu_rows - 1)
            self.completion.close()

    def draw(self, width: int, height: int, keys: Keymap, *, focused: bool = True) -> list[Row]:
        text, menu = self.buffer.text, self.completion
        shell = text.startswith("!")
        mark: Span = ("❯ ", "warning bold" if shell else "accent bold")
        lines = self.field.draw(width, max(min(height - 1, max(6, height // 3)), 1), mark, focused=focused)
        offers = menu.draw(width, height - len(lines) - 2)
        if offers:
            offers.insert(0, rule(width, right=[(f"{menu.listing.at + 1:,} of {menu.count:,}", "muted")]))
        above, below = self.field.hidden
        notes = [f"↑ {above:,} more" * bool(above), f"↓ {below:,} more" * bool(below)]
        if any(mark in text for mark in self.buffer.chips):
            notes.append(keys.hint("expand_paste", "to expand"))
        purpose = "shell, kept from the model" if text.startswith("!!") else "shell"
        top = rule(width, [(purpose, "warning")] if shell else [], joined([(note, "muted")] for note in notes))
        self._menu_rows = len(offers)
        self.cursor = (self.field.cursor[0], self.field.cursor[1] + len(offers) + 1)
        return [*offers, top, *lines]

    def _compact(self, text: str) -> str:
        return self.buffer.collapsed(text) if len(text) > 20_000 else tidy(text)

    def _complete(self) -> None:
        if not self.completion.accept() and self.buffer.text:
            self.completion.update(asked=True)
            if self.completion.count == 1:
                self.completion.accept()

    def _browse(self, step: int) -> None:
        if not self._browsing:
            self._browsing, self._browsed = ["", *self.history.prompts], 0
        if 0 <= self._browsed + step < len(self._browsing):
            self._browsing[self._browsed] = self.buffer.value  # edits hold until the next prompt is sent
            self._browsed += step
            self.recall(self._browsing[self._browsed])
            if step > 0 and "\n" in self.buffer.text:
                self.buffer.move(0)  # so that the next Up goes on through the history
