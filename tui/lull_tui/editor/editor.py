"""The editor at the bottom of the screen: a field with completion and a history."""

from collections.abc import Callable
from pathlib import Path

from textual.events import Key

from lull_runtime.errors import AdmissionError
from lull_runtime.limits import PROMPT_CHARS
from lull_tui.editor.buffer import normalize
from lull_tui.editor.completion import Completion
from lull_tui.editor.field import Field
from lull_tui.editor.history import PromptHistory
from lull_tui.keys import LISTS, Keymap
from lull_tui.widgets.rows import Row, Span, joined, rule

_COLLAPSE_RECALLED_OVER_CHARS = 20_000
_OLDER = 1
_NEWER = -1


class Editor:
    """Where the user writes a prompt. It is drawn as the completion menu, a rule, and the field."""

    def __init__(self, cwd: Path, history: PromptHistory) -> None:
        self.redraw: Callable[[], None] = lambda: None  # set by the widget that draws the editor
        self.field = Field(lines=True)
        self.buffer = self.field.buffer
        self.history = history
        self.completion = Completion(self.buffer, cwd, lambda: self.redraw())
        self.cursor = (0, 0)  # column and row, in the rows last drawn
        self._menu_rows = 0
        self._browsed_texts: list[str] = []  # what was being typed, then the earlier prompts
        self._browsed_index = 0

    def intercept_key(self, event: Key, keys: Keymap) -> bool:
        """Use a key that would otherwise send the prompt or stop the run. Returns whether it was used up."""
        is_submit = keys.action(event.key, "Prompt") == "submit"
        if self._menu_key(event, keys, is_submit=is_submit):
            return True
        return is_submit and self._continue_line()

    def key(self, event: Key, keys: Keymap) -> None:
        """Act on a key that nothing else wanted."""
        action = keys.action(event.key, "Prompt", "Editing")
        before = self.buffer.text
        if action == "complete":
            self._complete()
        elif action == "expand_paste":
            self.buffer.expand()
        elif action == "history_previous":
            self._browse_history(_OLDER)
        elif action == "history_next":
            self._browse_history(_NEWER)
        elif self.field.key(event, keys):
            if self.buffer.text != before:
                self.completion.update()
            else:
                self.completion.close()
        elif action == "cursor_up":  # from the first row
            self._browse_history(_OLDER)
        elif action == "cursor_down":  # from the last
            self._browse_history(_NEWER)

    def paste(self, text: str) -> None:
        """Insert pasted text. Raises `AdmissionError` if the prompt would be too long."""
        if len(self.buffer.value) + len(text) > PROMPT_CHARS:
            raise AdmissionError(
                f"a prompt holds at most {PROMPT_CHARS:,} characters; save the paste to a file instead"
            )
        self.field.paste(text)
        self.completion.close()

    def insert_image(self, quoted_path: str) -> None:
        """Insert an image's path at the cursor, as a chip that stands apart from the words around it."""
        cursor = self.buffer.cursor
        chip = self.buffer.collapsed(quoted_path, "image")
        follows_word = cursor > 0 and not self.buffer.text[cursor - 1].isspace()
        gap = " " if follows_word else ""
        self.buffer.replace(cursor, cursor, f"{gap}{chip} ")

    def take(self) -> str:
        """Empty the editor and return its text. Undo brings it back."""
        text = self.buffer.value
        self.set("")
        return text

    def set(self, text: str) -> None:
        """Replace the text, and start afresh in the history."""
        self.buffer.set(text)
        self.completion.close()
        self._browsed_texts = []
        self.redraw()

    def recall(self, text: str) -> None:
        """Replace the text with an earlier one, collapsed if it is too long to look through."""
        self.buffer.replace(0, len(self.buffer.text), self._collapsed_if_huge(text))
        self.completion.close()
        self.redraw()

    def restore(self, text: str) -> None:
        """Put unsent text back, before whatever has been typed since."""
        after_cursor = len(self.buffer.text) - self.buffer.cursor
        separator = "\n\n" if self.buffer.text else ""
        self.buffer.replace(0, 0, self._collapsed_if_huge(text) + separator)
        self.buffer.move(len(self.buffer.text) - after_cursor)
        self.completion.close()
        self.redraw()

    def click(self, x: int, y: int) -> None:
        """Choose from the menu or place the cursor, by a place in the rows last drawn."""
        if y > self._menu_rows:
            self.field.click(x, y - self._menu_rows - 1)
            self.completion.close()
        elif y in range(1, self._menu_rows):  # row 0 is the menu's rule
            self.completion.listing.at = self.completion.listing.top + y - 1
            self.completion.accept()

    def draw(self, width: int, height: int, keys: Keymap, *, focused: bool = True) -> list[Row]:
        """Return at most `height` rows."""
        is_shell = self.buffer.text.startswith("!")
        mark: Span = ("❯ ", "warning bold" if is_shell else "accent bold")
        field_height = min(height - 1, max(6, height // 3))
        field_rows = self.field.draw(width, max(field_height, 1), mark, focused=focused)
        menu_rows = self._draw_menu(width, height - len(field_rows) - 2)
        self._menu_rows = len(menu_rows)
        column, row = self.field.cursor
        self.cursor = (column, len(menu_rows) + 1 + row)
        return [*menu_rows, self._draw_rule(width, keys), *field_rows]

    def _draw_menu(self, width: int, height: int) -> list[Row]:
        menu = self.completion
        rows = menu.draw(width, height)
        if not rows:
            return []
        position = f"{menu.listing.at + 1:,} of {menu.count:,}"
        return [rule(width, right=[(position, "muted")]), *rows]

    def _draw_rule(self, width: int, keys: Keymap) -> Row:
        """Draw the line above the field: what the text is for, and what is out of sight."""
        text = self.buffer.text
        title: Row = []
        if text.startswith("!!"):
            title = [("shell, kept from the model", "warning")]
        elif text.startswith("!"):
            title = [("shell", "warning")]
        notes = []
        if self.field.rows_above:
            notes.append(f"↑ {self.field.rows_above:,} more")
        if self.field.rows_below:
            notes.append(f"↓ {self.field.rows_below:,} more")
        if any(mark in text for mark in self.buffer.chips):
            notes.append(keys.hint("expand_paste", "to expand"))
        hint = self.completion.argument_hint()
        if hint:
            title = [(hint, "muted")]
        return rule(width, title, joined([(note, "muted")] for note in notes))

    def _menu_key(self, event: Key, keys: Keymap, *, is_submit: bool) -> bool:
        menu = self.completion
        if menu.kind is None:
            return False
        action = keys.action(event.key, LISTS)
        if menu.count and menu.listing.move(action, menu.count):
            menu.selection_moved = True
            return True
        if menu.count and action == "cancel" and event.key == "escape":
            menu.close()
            return True
        if not is_submit:
            return False
        if menu.kind in ("file", "path", "trigger"):
            return menu.accept()
        # Enter runs the command. A guess is taken only if the user picked it, or it begins with what was typed.
        if menu.selection_moved:
            menu.accept()
        elif menu.kind == "command" and self.buffer.text != "/":
            menu.accept(only_prefix=True)
        return False

    def _continue_line(self) -> bool:
        """Turn a backslash before the cursor into a line break, for terminals that have no other way to send one."""
        cursor = self.buffer.cursor
        if not self.buffer.text.endswith("\\", 0, cursor):
            return False
        self.buffer.replace(cursor - 1, cursor, "\n")
        return True

    def _collapsed_if_huge(self, text: str) -> str:
        if len(text) > _COLLAPSE_RECALLED_OVER_CHARS:
            return self.buffer.collapsed(text)
        return normalize(text)

    def _complete(self) -> None:
        if self.completion.accept() or not self.buffer.text:
            return
        self.completion.update(asked=True)
        if self.completion.count == 1:
            self.completion.accept()

    def _browse_history(self, step: int) -> None:
        if not self._browsed_texts:
            self._browsed_texts = ["", *self.history.prompts]
            self._browsed_index = 0
        index = self._browsed_index + step
        if index not in range(len(self._browsed_texts)):
            return
        self._browsed_texts[self._browsed_index] = self.buffer.value  # edits hold until the next prompt is sent
        self._browsed_index = index
        self.recall(self._browsed_texts[index])
        if step == _OLDER and "\n" in self.buffer.text:
            self.buffer.move(0)  # so that the next Up goes on through the history
