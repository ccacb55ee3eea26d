"""The menu that completes commands, their arguments, @files, paths, and words that extensions offer."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

from lull_tui.editor.buffer import Buffer, normalize
from lull_tui.widgets.fuzzy_search import FuzzySearch
from lull_tui.widgets.rows import Row, excerpt
from lull_tui.widgets.scrolling_list import ScrollingList

MenuKind = Literal["command", "argument", "file", "path", "trigger"]
AskForValues = Callable[[str, str], Awaitable[Sequence[str]]]

_COMMAND = re.compile(r"/(?P<name>[^\s/]*)(?: +(?P<argument>[^\n]*))?")
_COMMAND_WITH_SPACE = re.compile(r"/(?P<name>[^\s/]+) ")
_MENTION = re.compile(r'(?:^|(?<=[\s(]))@(?:"(?P<quoted>[^"\n]*)|(?P<bare>[^\s"]*))\Z')
_LAST_WORD = re.compile(r'"(?P<quoted>[^"\n]*)\Z|(?P<bare>[^\s"!=\ud800-\udbff]*)\Z')
_SPACE_OR_BRACKET = re.compile(r"[\s(]")
_CHARS_LOOKED_BACK = 500
_FILES_STAY_FRESH_SECONDS = 10.0
_MOST_ROWS = 8
_WIDEST_NAME_COLUMN = 24
_PROJECT_FILES = object()  # the source of @files


class CommandSummary(NamedTuple):
    """What the menu says about a slash command."""

    description: str
    argument_hint: str  # such as "[focus]", from a prompt template


class Completion:
    """Follows the word before the cursor, and offers what could stand there."""

    def __init__(self, buffer: Buffer, cwd: Path, redraw: Callable[[], None]) -> None:
        self.commands: Callable[[], dict[str, CommandSummary]] = dict
        """Gives the slash commands by name. There are none until there is a session."""
        self.arguments: AskForValues | None = None
        """Gives the arguments that a command offers, from its name and what is typed of one."""
        self.triggers: Callable[[], Sequence[str]] = tuple
        """Gives the beginnings of the words that extensions complete."""
        self.trigger_words: AskForValues | None = None
        """Gives the words that an extension offers, from its trigger and what is typed after it."""
        self.cwd = cwd
        self.listing = ScrollingList()
        self.kind: MenuKind | None = None  # `None` while the menu is closed
        self.selection_moved = False
        self._buffer = buffer
        self._redraw = redraw
        self._start = 0  # of the text that a choice replaces
        self._query = ""
        self._values: Sequence[str] = ()
        self._source: object = None  # says where the values came from, so that they are not loaded again for each key
        self._search = FuzzySearch((), redraw)
        self._summaries: dict[str, CommandSummary] = {}
        self._loading: asyncio.Task[None] | None = None
        self._files: list[str] = []
        self._listing_files: asyncio.Task[None] | None = None
        self._files_listed_at = -_FILES_STAY_FRESH_SECONDS

    @property
    def count(self) -> int:
        """How many values the menu offers."""
        return len(self._search.found) if self.kind else 0

    def argument_hint(self) -> str:
        """Return the usage of the command in the editor, such as "/review [focus]", if it has an argument hint."""
        command = _COMMAND_WITH_SPACE.match(self._buffer.text)
        if command is None:
            return ""
        summary = self.commands().get(command["name"])
        if summary is None or not summary.argument_hint:
            return ""
        return excerpt(f"/{command['name']} {summary.argument_hint}")

    def close(self) -> None:
        """Hide the menu."""
        self.kind = None
        self._source = None
        if self._loading:
            self._loading.cancel()

    def update(self, *, asked: bool = False) -> None:
        """Follow the text before the cursor. Plain paths are completed only when the user has `asked`."""
        cursor = self._buffer.cursor
        base = max(cursor - _CHARS_LOOKED_BACK, 0)
        before = self._buffer.text[base:cursor]
        command = _COMMAND.fullmatch(before) if base == 0 else None
        mention = _MENTION.search(before) if "@" in before else None
        starts_path = asked and not self.count
        continues_path = self.kind == "path" and not before.endswith(" ")
        trigger = self._trigger_of_last_word(before)
        if trigger:
            self._offer_trigger_words(trigger, _unspaced_end(before))
        elif mention:
            self._offer_files(base + mention.start(), _word_of(mention))
        elif command and command["argument"] is None:
            self._offer_commands(command["name"])
        elif starts_path or continues_path:
            word = _last_word(before)
            self._open("path", base + word.start(), _word_of(word))
            self._offer_folder(self._query)
        elif command and self.arguments:
            self._offer_arguments(command)
        else:
            self.close()
            return
        self._search.start(self._query)

    def accept(self, *, only_prefix: bool = False) -> bool:
        """Put the selected value in the text. Returns whether there was one.

        With `only_prefix`, a value counts only if it begins with what was typed.
        """
        self._search.finish()
        if not self.count:
            return False
        selected = min(self.listing.at, self.count - 1)
        value = self._values[self._search.found[selected]]
        if only_prefix and not value.startswith(self._query):
            return False
        kind = self.kind
        self._buffer.replace(self._start, self._buffer.cursor, _as_typed(value, kind))
        self.close()
        if kind not in ("argument", "trigger"):
            self.update()  # a command leads on to its arguments, and a folder to its files
        return True

    def draw(self, width: int, height: int) -> list[Row]:
        """Return the visible rows of the menu, which are none while it is closed."""
        if not self.count:
            return []
        name_width = min(max(map(cell_len, self._summaries), default=0), _WIDEST_NAME_COLUMN)

        def draw_row(index: int) -> Row:
            value = self._values[self._search.found[index]]
            if self.kind == "command":
                return _command_row(value, self._summaries[value], name_width)
            if self.kind == "trigger" and "\t" in value:
                word, _, description = value.partition("\t")
                return [(word, ""), (f"  {excerpt(description)}", "muted")]
            if len(value) > width - 4:
                value = "…" + value[5 - width :]  # the end of a path says the most
            return [(value, "")]

        return self.listing.draw(self.count, draw_row, width, min(_MOST_ROWS, height))

    def _open(self, kind: MenuKind, start: int, query: str) -> None:
        """Point the menu at a word. Its values stay if that is the same word as before."""
        if kind != self.kind or start != self._start:
            self.close()
            self._set_values(None, ())
        if query != self._query:
            self._reset_selection()
        self.kind = kind
        self._start = start
        self._query = query

    def _reset_selection(self) -> None:
        self.listing.at = 0
        self.selection_moved = False

    def _set_values(self, source: object, values: Sequence[str]) -> None:
        self._source = source
        self._values = values
        self._search = FuzzySearch(values, self._redraw)
        self._reset_selection()

    def _show_late_values(self, source: object, values: Sequence[str]) -> None:
        self._set_values(source, values)
        self._search.start(self._query)
        self._redraw()

    def _offer_commands(self, query: str) -> None:
        self._open("command", 1, query)
        self._summaries = self.commands()
        names = list(self._summaries)
        if names != self._source:
            self._set_values(names, names)

    def _offer_arguments(self, command: re.Match[str]) -> None:
        self._open("argument", command.start("argument"), command["argument"])
        self._load(self.arguments, command["name"], command["argument"])

    def _trigger_of_last_word(self, before: str) -> str:
        """Return the longest trigger that the word before the cursor begins with, or nothing."""
        triggers = self.triggers()
        if not triggers or before.startswith("!"):  # in a shell command, signs are the shell's
            return ""
        word = _unspaced_end(before)
        return max((trigger for trigger in triggers if word.startswith(trigger)), key=len, default="")

    def _offer_trigger_words(self, trigger: str, word: str) -> None:
        self._open("trigger", self._buffer.cursor - len(word), word)
        self._load(self.trigger_words, trigger, word.removeprefix(trigger))

    def _load(self, ask: AskForValues | None, name: str, typed: str) -> None:
        """Ask the session for a command's or a trigger's values, and show them when they come."""

        async def load() -> None:
            values = await ask(name, typed) if ask else ()
            self._show_late_values(name, values)

        if self._loading:
            self._loading.cancel()
        self._loading = asyncio.ensure_future(load())

    def _offer_folder(self, query: str) -> None:
        folder = query[: query.rfind("/") + 1]
        with_hidden = query.startswith(".", len(folder))
        source = (folder, with_hidden)
        if source != self._source:
            self._set_values(source, _folder_entries(self.cwd, folder, with_hidden=with_hidden))

    def _offer_files(self, start: int, query: str) -> None:
        self._open("file", start, query)
        if query.startswith(("/", "~", "./", "../")):
            self._offer_folder(query)
        elif self._source is not _PROJECT_FILES:
            self._set_values(_PROJECT_FILES, self._files)
            is_stale = time.monotonic() - self._files_listed_at > _FILES_STAY_FRESH_SECONDS
            if is_stale and not self._listing_files:
                self._listing_files = asyncio.ensure_future(self._list_files())

    async def _list_files(self) -> None:
        from lull_tui.editor.project_files import list_files

        files = await asyncio.to_thread(list_files, self.cwd)
        changed = files != self._files
        self._files = files
        self._files_listed_at = time.monotonic()
        self._listing_files = None
        if changed and self._source is _PROJECT_FILES:
            self._show_late_values(_PROJECT_FILES, files)


def _last_word(text: str) -> re.Match[str]:
    """Find the word at the end of the text. After an open quote, it may hold spaces."""
    quotes_are_closed = text.count('"') % 2 == 0
    start = text.rfind('"') + 1 if quotes_are_closed else 0
    return next(_LAST_WORD.finditer(text, start))


def _unspaced_end(text: str) -> str:
    """Return what follows the last space or opening bracket."""
    return _SPACE_OR_BRACKET.split(text)[-1]


def _word_of(match: re.Match[str]) -> str:
    return match["quoted"] or match["bare"] or ""


def _as_typed(value: str, kind: MenuKind | None) -> str:
    """Return the text for a chosen value. A folder is left open, so that completion can go on inside it."""
    if kind == "argument":
        return value
    if kind == "trigger":
        word, _, _ = value.partition("\t")  # a description follows the tab
        return f"{normalize(word)} "
    is_folder = value.endswith("/")
    if kind in ("file", "path") and re.search(r"\s", value):
        value = f'"{value}' if is_folder else f'"{value}"'
    if kind == "file":
        value = f"@{value}"
    return value if is_folder else f"{value} "


def _command_row(name: str, summary: CommandSummary, name_width: int) -> Row:
    padded = set_cell_size(name, max(name_width, cell_len(name)))
    row = [(f"/{padded}", "")]
    if summary.argument_hint:
        row.append((f"  {excerpt(summary.argument_hint)}", ""))
    row.append((f"  {excerpt(summary.description)}", "muted"))
    return row


def _folder_entries(cwd: Path, folder: str, *, with_hidden: bool) -> list[str]:
    paths = []
    try:
        with os.scandir(cwd / os.path.expanduser(folder)) as entries:
            for entry in entries:
                if with_hidden or not entry.name.startswith("."):
                    slash = "/" if entry.is_dir() else ""
                    paths.append(folder + entry.name + slash)
    except (OSError, ValueError):
        return []
    return sorted(paths)
