"""Cuts Markdown into blocks as it streams. A finished line is scanned once, however the text was split into deltas.

markdown-it parses whole documents only, so the outline (quotes, lists, fences, tables) is found here, line by line.
"""

import copy
import re
from typing import Literal, NamedTuple

from lull_tui.transcript.blocks import MAX_BLOCK_CHARS, Block, CodeBlock, ProseBlock, RuleBlock, cut_point
from lull_tui.transcript.layout import BLANK_MARGIN, Margin
from lull_tui.transcript.tables import Table, TableRowBlock

_QUOTE = re.compile(r" {0,3}> ?")
_LIST_ITEM = re.compile(r"(?P<indent> {0,3})(?P<marker>[-+*]|\d{1,9}[.)])(?: {1,4}(?! )|[ \t]|$)")
_FENCE = re.compile(r"(?P<indent> *)(?P<fence>`{3,}(?=[^`]*$)|~{3,})\s*(?P<language>[\w+#-]*)")
_HEADING = re.compile(r" {0,3}(?P<hashes>#{1,6})(?:[ \t]+|$)")
_RULE = re.compile(r" {0,3}([-*_])[ \t]*(?:\1[ \t]*){2,}")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})\s*")

_MAX_DEPTH = 12
_HEADING_STYLES = {1: "heading underline", 2: "heading"}  # the lower levels are bold
_MULTILINE_QUOTES = (('"""', '"""'), ("'''", "'''"), ("/*", "*/"), ("`", "`"))

# Code is cut into short blocks, so that a delta highlights few lines again. Each block is highlighted alone, so a
# cut is best made at a blank line, and put off inside a long string or comment.
_CODE_LINES_AT_BLANK = 6
_CODE_LINES = 20
_CODE_LINES_IN_QUOTE = 120


class MarkdownDocument:
    """Markdown text that can grow, and its blocks."""

    def __init__(self, text: str = "", margin: Margin = BLANK_MARGIN, style: str = "") -> None:
        self._scanner = _Scanner(margin, style)
        self._unread = [text]
        self._inside_line = False  # the unread text continues a line that was too long for one block
        self._finished = False
        self._blocks: list[Block] | None = None

    def append(self, delta: str) -> None:
        """Add text. It is scanned only when the blocks are next asked for."""
        self._unread.append(delta)
        self._blocks = None

    def finish(self) -> "MarkdownDocument":
        """Mark the text as complete. Returns the document."""
        self._finished = True
        self._blocks = None
        return self

    def blocks(self) -> list[Block]:
        """Return the blocks of the text so far."""
        if self._blocks is None:
            last_line = self._scan_finished_lines()
            # The unfinished line may yet turn into anything, so it is tried on a copy of the scanner.
            preview = copy.copy(self._scanner)
            preview.blocks = []
            # Half a row would widen its table's columns for good.
            if last_line and (self._finished or preview.table is None):
                preview.scan(last_line, self._inside_line)
            preview.close_leaf()
            self._blocks = self._scanner.blocks + preview.blocks
        return self._blocks

    def _scan_finished_lines(self) -> str:
        """Scan the unread text up to its last line, and return that line."""
        text = "".join(self._unread)
        start = 0
        while True:
            newline = text.find("\n", start, start + MAX_BLOCK_CHARS + 1)
            if newline >= 0:
                self._scanner.scan(text[start:newline], self._inside_line)
                start = newline + 1
                self._inside_line = False
            elif len(text) - start > MAX_BLOCK_CHARS:
                end = cut_point(text, start)
                self._scanner.scan(text[start:end], self._inside_line)
                start = end
                self._inside_line = True
            else:
                break
        last_line = text[start:]
        self._unread = [last_line]
        return last_line


class _Container(NamedTuple):
    """A quote or a list item, which holds other blocks."""

    marker: str  # as drawn
    copied_as: str
    indent: int = 0  # of a list item's content; 0 for a quote
    typed_marker: str = ""
    min_indent: int = 0  # that still counts as inside: models often indent less than the standard asks

    @property
    def marker_below(self) -> str:
        """What is drawn beside its later rows: a quote repeats its bar, a list item leaves a gap."""
        return " " * len(self.marker) if self.indent else self.marker

    @property
    def copied_below_as(self) -> str:
        """What a copy has before its later lines."""
        return " " * len(self.copied_as) if self.indent else self.copied_as


_QUOTE_CONTAINER = _Container("▎ ", "> ")


class _Scanner:
    """Turns lines into blocks. As in CommonMark, containers nest, and the innermost holds one open leaf.

    Apart from `blocks` and `table` its state is immutable, so a shallow copy is a separate scanner.
    """

    def __init__(self, margin: Margin, style: str) -> None:
        self.blocks: list[Block] = []
        self.table: Table | None = None
        self._root_margin = margin
        self._style = style
        self._containers: tuple[_Container, ...] = ()
        self._leaf: Literal["prose", "fence", "indented", "table"] | None = None
        self._has_content = False
        self._gap_due = False  # a blank row goes before the next leaf

        # The block that is being collected.
        self._lines: tuple[str, ...] = ()
        self._size = 0
        self._margin = margin
        self._continues_line = False

        # The open table or code.
        self._table_rows = 0
        self._fence = ""
        self._fence_indent = 0
        self._language = ""
        self._awaited_closer = ""  # what ends the string or comment that the code is in

    def scan(self, line: str, continues_line: bool) -> None:
        """Take one line, or a later piece of a very long one."""
        line = line.removesuffix("\r")
        if continues_line:
            self._continue_line(line)
            return
        depth = 0
        if self._containers:
            line, depth = self._strip_open_containers(line)
        inside_all = depth == len(self._containers)

        if self._leaf == "fence" and inside_all:
            self._scan_fenced(line)
        elif not line.strip():
            self.close_leaf()
            self._containers = self._containers[:depth]
            self._gap_due = True
        elif self._leaf == "prose" and inside_all and self._take_underline(line):
            return
        else:
            self._scan_content(line, depth)

    def close_leaf(self) -> None:
        """End the open paragraph, code or table."""
        self._flush()
        if self._leaf in ("fence", "table") and not self._containers:
            self._gap_due = True
        self._leaf = None
        self.table = None

    def _continue_line(self, piece: str) -> None:
        self._flush()
        if self._leaf not in ("fence", "indented"):
            self._leaf = "prose"
        self._continues_line = True
        self.table = None
        self._collect(piece)

    def _strip_open_containers(self, line: str) -> tuple[str, int]:
        """Take off what the open containers put before the line. Returns the rest, and how many the line is in."""
        for depth, container in enumerate(self._containers):
            if container.indent:
                if line.startswith("\t"):
                    line = "    " + line[1:]
                indent = _indent_of(line)
                if indent < container.min_indent and line.strip():
                    return line, depth
                line = line[min(indent, container.indent) :]
            else:
                quote = _QUOTE.match(line)
                if quote is None:
                    return line, depth
                line = line[quote.end() :]
        return line, len(self._containers)

    def _strip_new_containers(self, line: str, depth: int) -> tuple[str, list[_Container]]:
        """Take off the quote marks and list markers that start the line. Returns the rest, and their containers."""
        opened: list[_Container] = []
        while depth + len(opened) < _MAX_DEPTH and not _RULE.fullmatch(line):
            match = _QUOTE.match(line)
            if match:
                opened.append(_QUOTE_CONTAINER)
            else:
                match = _LIST_ITEM.match(line)
                if match is None:
                    break
                opened.append(self._list_item(match, depth + len(opened)))
            line = line[match.end() :]
        return line, opened

    def _list_item(self, match: re.Match[str], depth: int) -> _Container:
        typed = match["marker"]
        indent = max(match.end(), match.end("marker") + 1)
        min_indent = min(indent, len(match["indent"]) + 2)
        if not typed[0].isdigit():
            bullet = "◦ " if depth % 2 else "• "
            return _Container(bullet, "- ", indent, typed, min_indent)
        marker = f"{typed} "
        if depth < len(self._containers):
            previous = self._containers[depth]
            if previous.typed_marker == typed:  # a list written as 1. 1. 1.
                number = int(previous.marker.rstrip(".) ")) + 1
                marker = f"{number}{typed[-1]} "
        return _Container(marker, marker, indent, typed, min_indent)

    def _take_underline(self, line: str) -> bool:
        """Turn the line above into a table's header or a heading, if this line says so. Returns whether it did."""
        if not self._lines:
            return False
        above = self._lines[-1]
        table = Table.from_header(above, line)
        if not table and not _UNDERLINE.fullmatch(line):
            return False
        self._lines = self._lines[:-1]
        self._flush()
        if table:
            self._leaf = "table"
            self.table = table
            self._table_rows = 0
            self._emit_table_row(table, above)
        else:
            self._emit_heading(above, 1 if "=" in line else 2)
        return True

    def _scan_content(self, line: str, depth: int) -> None:
        """Add a line that is not blank to the open leaf, or start a new leaf with it."""
        line, opened = self._strip_new_containers(line, depth)
        fence = _FENCE.match(line)
        heading = _HEADING.match(line)
        rule = _RULE.fullmatch(line)
        starts_something = opened or fence or heading or rule
        if not starts_something and self._extend_leaf(line, depth):
            return

        self.close_leaf()
        if (fence or heading) and depth == 0 and not opened:
            self._gap_due = True
        self._enter_containers(depth, opened)
        if fence:
            self._open_code("fence", fence["language"])
            self._fence = fence["fence"]
            self._fence_indent = len(fence["indent"])
        elif heading:
            title = _without_closing_hashes(line[heading.end() :])
            self._emit_heading(title, len(heading["hashes"]))
        elif rule:
            self._emit(RuleBlock("", self._margin))
        elif _is_indented_code(line):
            self._open_code("indented", "")
            self._collect(_without_code_indent(line))
        else:
            self._leaf = "prose"
            self._collect(line.lstrip())

    def _extend_leaf(self, line: str, depth: int) -> bool:
        """Add the line to the open leaf if it belongs there. Returns whether it did."""
        inside_all = depth == len(self._containers)
        if self._leaf == "prose":  # a paragraph goes on even without its containers' marks
            self._collect(line.lstrip())
        elif self.table and inside_all and "|" in line:
            self._emit_table_row(self.table, line)
        elif self._leaf == "indented" and inside_all and _is_indented_code(line):
            self._collect(_without_code_indent(line))
        else:
            return False
        return True

    def _enter_containers(self, depth: int, opened: list[_Container]) -> None:
        """Keep the outer `depth` containers, add the new ones, and work out the margin of the leaf that starts."""
        root = self._root_margin
        kept = self._containers[:depth]
        self._containers = (*kept, *opened)
        outer = root.rest + "".join(container.marker_below for container in kept)
        if self._gap_due and self._has_content:
            self.blocks.append(Block("", Margin(outer, outer, root.style)))

        first = outer if self._has_content else root.first
        rest = outer
        copied_as = "".join(container.copied_below_as for container in kept)
        for container in opened:
            first += container.marker
            rest += container.marker_below
            copied_as += container.copied_as
        self._margin = Margin(first, rest, root.style, copied_as)
        self._gap_due = False
        self._has_content = True

    def _open_code(self, leaf: Literal["fence", "indented"], language: str) -> None:
        self._leaf = leaf
        self._language = language
        self._awaited_closer = ""

    def _scan_fenced(self, line: str) -> None:
        bare = line.strip()
        is_fence = bare.startswith(self._fence) and not bare.strip(self._fence[0])
        if is_fence and _indent_of(line) < self._fence_indent + 4:
            self.close_leaf()
            return
        if self._fence_indent:
            line = line[min(_indent_of(line), self._fence_indent) :]
        self._collect(line)

        self._awaited_closer = _closer_awaited_after(bare, self._awaited_closer)
        if self._awaited_closer:
            limit = _CODE_LINES_IN_QUOTE
        elif bare:
            limit = _CODE_LINES
        else:
            limit = _CODE_LINES_AT_BLANK
        if len(self._lines) >= limit:
            self._flush()

    def _emit_heading(self, title: str, level: int) -> None:
        style = _HEADING_STYLES.get(level, "bold")
        margin = self._margin._replace(copied_as=f"{self._margin.copied_as}{'#' * level} ")
        self._emit(ProseBlock(title, margin, f"{style} {self._style}"))
        self._leaf = None

    def _emit_table_row(self, table: Table, line: str) -> None:
        table.measure(line)
        self._emit(TableRowBlock(line, self._margin, self._style, table=table, number=self._table_rows))
        self._table_rows += 1

    def _collect(self, line: str) -> None:
        if self._size + len(line) > MAX_BLOCK_CHARS:
            self._flush()
        self._lines += (line,)
        self._size += len(line) + 1

    def _flush(self) -> None:
        """Make a block of the collected lines."""
        if self._lines:
            source = "\n".join(self._lines)
            if self._leaf == "prose":
                self._emit(ProseBlock(source, self._margin, self._style, self._continues_line))
            else:
                margin = self._margin._replace(copied_as="")
                self._emit(CodeBlock(source, margin, self._style, self._continues_line, self._language))
        self._lines = ()
        self._size = 0

    def _emit(self, block: Block) -> None:
        self.blocks.append(block)
        self._margin = self._margin.continued()
        self._continues_line = False


def _closer_awaited_after(line: str, awaited: str) -> str:
    """Guess whether a stripped line of code ends inside a string or comment. Returns what would close it, or ""."""
    if awaited:
        is_closed = line.count(awaited) % 2 == 1
        return "" if is_closed else awaited
    for opener, closer in _MULTILINE_QUOTES:
        if opener not in line:
            continue
        if opener == closer:
            stays_open = line.count(opener) % 2 == 1
        else:
            stays_open = line.startswith(opener) and closer not in line
        if stays_open:
            return closer
    return ""


def _without_closing_hashes(title: str) -> str:
    title = title.rstrip()
    bare = title.rstrip("#")
    if bare.endswith(" "):
        return bare.rstrip()
    return title  # as in "C#"


def _is_indented_code(line: str) -> bool:
    return line.startswith(("    ", "\t"))


def _without_code_indent(line: str) -> str:
    return line[1:] if line.startswith("\t") else line[4:]


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
