"""Cuts Markdown into blocks as it streams. A finished line is scanned once, however the text was split into deltas.

markdown-it parses whole documents only, so the outline (quotes, lists, fences, tables) is found here, line by line.
"""

import copy
import re
from typing import Literal, NamedTuple

from lull_tui.transcript.blocks import PIECE, Block, Code, Prose, Rule, cut
from lull_tui.transcript.rows import GUTTER, Margin
from lull_tui.transcript.tables import Table, TableRow

_QUOTE = re.compile(r" {0,3}> ?")
_ITEM = re.compile(r"( {0,3})([-+*]|\d{1,9}[.)])(?: {1,4}(?! )|[ \t]|$)")
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#-]*)")
_HEADING = re.compile(r" {0,3}(#{1,6})(?:[ \t]+|$)")
_RULE = re.compile(r" {0,3}([-*_])[ \t]*(?:\1[ \t]*){2,}")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})\s*")
_DEEPEST = 12


class _Container(NamedTuple):
    marker: str  # as drawn
    source: str  # as copied
    indent: int = 0  # of a list item's content; 0 for a quote
    typed: str = ""
    least: int = 0  # the smallest indent that still counts as inside: models often indent less than the standard asks


_QUOTED = _Container("▎ ", "> ")


class Document:
    def __init__(self, text: str = "", margin: Margin = GUTTER, style: str = "") -> None:
        self._scanner = _Scanner(margin, style)
        self._unread = [text]
        self._continued = False
        self._finished = False
        self._blocks: list[Block] | None = None

    def append(self, delta: str) -> None:
        self._unread.append(delta)
        self._blocks = None

    def finish(self) -> "Document":
        self._finished, self._blocks = True, None
        return self

    def blocks(self) -> list[Block]:
        if self._blocks is None:
            partial = self._read()
            # The unfinished line may yet turn into anything, so it is tried on a copy of the scanner.
            trial = copy.copy(self._scanner)
            trial.done = []
            # Half a row would widen its table's columns for good.
            if partial and (self._finished or trial.table is None):
                trial.scan(partial, self._continued)
            trial.close()
            self._blocks = self._scanner.done + trial.done
        return self._blocks

    def _read(self) -> str:
        text, start = "".join(self._unread), 0
        while (newline := text.find("\n", start, start + PIECE + 1)) >= 0 or len(text) - start > PIECE:
            end = newline if newline >= 0 else cut(text, start)
            self._scanner.scan(text[start:end], self._continued)
            start, self._continued = (end + 1, False) if newline >= 0 else (end, True)
        self._unread = [text[start:]]
        return text[start:]


class _Scanner:
    """Apart from `done` and `table`, its state is immutable, so a shallow copy is a separate scanner."""

    def __init__(self, margin: Margin, style: str) -> None:
        self.done: list[Block] = []
        self.table: Table | None = None
        self._root, self._style = margin, style
        self._stack: tuple[_Container, ...] = ()
        self._leaf: Literal["prose", "fence", "indented", "table"] | None = None
        self._lines: tuple[str, ...] = ()
        self._size = self._rows = self._fence_indent = 0
        self._margin = margin
        self._fence = self._language = self._open_quote = ""
        self._joined = self._gap = self._begun = False

    def scan(self, line: str, continued: bool) -> None:
        line = line.removesuffix("\r")
        if continued:
            self._flush()
            self._leaf = self._leaf if self._leaf in ("fence", "indented") else "prose"
            self._joined, self.table = True, None
            self._add(line)
            return
        line, depth = self._enter(line) if self._stack else (line, 0)
        if self._leaf == "fence" and depth == len(self._stack):
            self._fenced(line)
        elif not line.strip():
            self.close()
            self._stack, self._gap = self._stack[:depth], True
        elif self._leaf != "prose" or depth < len(self._stack) or not self._underlines(line):
            self._start(line, depth)

    def close(self) -> None:
        self._flush()
        self._gap |= self._leaf in ("fence", "table") and not self._stack
        self._leaf = self.table = None

    def _enter(self, line: str) -> tuple[str, int]:
        """Take off what the open quotes and list items put before the line, and count those that it is inside."""
        for depth, container in enumerate(self._stack):
            if container.indent:
                line = "    " + line[1:] if line.startswith("\t") else line
                indent = _indent(line)
                if indent < container.least and line.strip():
                    return line, depth
                line = line[min(indent, container.indent) :]
            elif quote := _QUOTE.match(line):
                line = line[quote.end() :]
            else:
                return line, depth
        return line, len(self._stack)

    def _underlines(self, line: str) -> bool:
        """Whether the line turns the one above into the head of a table, or into a heading."""
        if not self._lines:
            return False
        above, table = self._lines[-1], Table.begun_by(self._lines[-1], line)
        if not table and not _UNDERLINE.fullmatch(line):
            return False
        self._lines = self._lines[:-1]
        self._flush()
        if table:
            self._leaf, self.table, self._rows = "table", table, 0
            self._row(table, above)
        else:
            self._heading(above, 1 if "=" in line else 2)
        return True

    def _start(self, line: str, depth: int) -> None:
        opened: list[_Container] = []
        while depth + len(opened) < _DEEPEST and not _RULE.fullmatch(line):
            if match := _QUOTE.match(line):
                opened.append(_QUOTED)
            elif match := _ITEM.match(line):
                opened.append(self._item(match, depth + len(opened)))
            else:
                break
            line = line[match.end() :]
        fence, heading, rule = _FENCE.match(line), _HEADING.match(line), _RULE.fullmatch(line)
        indented = line.startswith(("    ", "\t"))
        if not (opened or fence or heading or rule):
            inside = depth == len(self._stack)
            if self._leaf == "prose":
                return self._add(line.lstrip())
            if self.table and inside and "|" in line:
                return self._row(self.table, line)
            if self._leaf == "indented" and inside and indented:
                return self._add(line[1 if line[0] == "\t" else 4 :])
        self.close()
        self._gap |= bool(fence or heading) and not depth and not opened
        self._place(depth, opened)
        if fence:
            self._leaf, self._fence_indent, self._fence, self._language = "fence", len(fence[1]), fence[2], fence[3]
            self._open_quote = ""
        elif heading:
            title = line[heading.end() :].rstrip()
            bare = title.rstrip("#")
            self._heading(bare.rstrip() if bare.endswith(" ") else title, len(heading[1]))
        elif rule:
            self._emit(Rule("", self._margin))
        elif indented:
            self._leaf, self._language, self._open_quote = "indented", "", ""
            self._add(line[1 if line[0] == "\t" else 4 :])
        else:
            self._leaf = "prose"
            self._add(line.lstrip())
        return None

    def _item(self, match: re.Match[str], depth: int) -> _Container:
        typed = match[2]
        indent = max(match.end(), match.end(2) + 1)
        least = min(indent, len(match[1]) + 2)
        if not typed[0].isdigit():
            return _Container("◦ " if depth % 2 else "• ", "- ", indent, typed, least)
        marker = f"{typed} "
        if depth < len(self._stack) and self._stack[depth].typed == typed:  # a list written as 1. 1. 1.
            marker = f"{int(self._stack[depth].marker[:-2]) + 1}{typed[-1]} "
        return _Container(marker, marker, indent, typed, least)

    def _place(self, depth: int, opened: list[_Container]) -> None:
        """Work out the margin of the block that starts here."""
        kept, root = self._stack[:depth], self._root
        self._stack = (*kept, *opened)
        drawn = root.rest + "".join(map(_under, kept))
        if self._gap and self._begun:
            self.done.append(Block("", Margin(drawn, drawn, root.style)))
        first = (drawn if self._begun else root.first) + "".join(container.marker for container in opened)
        source = "".join(" " * len(each.source) if each.indent else each.source for each in kept)
        source += "".join(container.source for container in opened)
        self._margin = Margin(first, drawn + "".join(map(_under, opened)), root.style, source)
        self._gap, self._begun = False, True

    def _fenced(self, line: str) -> None:
        bare = line.strip()
        if bare.startswith(self._fence) and not bare.strip(self._fence[0]) and _indent(line) < self._fence_indent + 4:
            self.close()
            return
        self._add(line[min(_indent(line), self._fence_indent) :] if self._fence_indent else line)
        # Each piece is highlighted alone, so it should not end inside a long string or comment.
        for opener, closer in (('"""', '"""'), ("'''", "'''"), ("/*", "*/"), ("`", "`")):
            if self._open_quote == closer:
                self._open_quote = "" if line.count(closer) % 2 else closer
                break
            if not self._open_quote and opener in line:
                opens = line.count(opener) % 2 if opener == closer else bare.startswith(opener) and closer not in line
                if opens:
                    self._open_quote = closer
                    break
        if len(self._lines) >= (120 if self._open_quote else 20 if bare else 6):
            self._flush()

    def _heading(self, title: str, level: int) -> None:
        style = ("heading underline", "heading", "bold")[min(level, 3) - 1]
        margin = self._margin._replace(source=f"{self._margin.source}{'#' * level} ")
        self._emit(Prose(title, margin, f"{style} {self._style}"))
        self._leaf = None

    def _row(self, table: Table, line: str) -> None:
        table.measure(line)
        self._emit(TableRow(line, self._margin, self._style, table=table, number=self._rows))
        self._rows += 1

    def _add(self, line: str) -> None:
        if self._size + len(line) > PIECE:
            self._flush()
        self._lines += (line,)
        self._size += len(line) + 1

    def _flush(self) -> None:
        if self._lines:
            source = "\n".join(self._lines)
            if self._leaf == "prose":
                self._emit(Prose(source, self._margin, self._style, self._joined))
            else:
                self._emit(Code(source, self._margin._replace(source=""), self._style, self._joined, self._language))
        self._lines, self._size = (), 0

    def _emit(self, block: Block) -> None:
        self.done.append(block)
        self._margin, self._joined = self._margin.continued(), False


def _under(container: _Container) -> str:
    return " " * len(container.marker) if container.indent else container.marker


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
