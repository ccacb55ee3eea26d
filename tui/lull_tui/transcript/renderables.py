"""Draws Rich renderables in the transcript. They may come from an extension, and so may fail or never end."""

import io
from dataclasses import field

from rich.console import Console, RenderableType
from rich.segment import Segment

from lull_extensions.loading.importer import place_in_extension
from lull_runtime.immutable import immutable
from lull_runtime.system.safe_text import clean
from lull_tui.transcript.blocks import Block
from lull_tui.transcript.layout import BlockRow, Fragment, Margin
from lull_tui.widgets.rows import segments_of

_WIDTH_OFF_SCREEN = 100  # for searching a renderable that has not been drawn yet


class GuardedRenderable:
    """A renderable that cannot raise, with the result of its last rendering."""

    def __init__(self, renderable: RenderableType) -> None:
        self.text: str | None = None
        self.error: BaseException | None = None
        self.times_rendered = 0
        self._renderable = renderable
        self._width: int | None = None
        self._rows: list[BlockRow] = []

    def rows(self, width: int) -> list[BlockRow]:
        """Return the rows at `width`. If rendering fails, that is one blank row, and `error` is set."""
        if width != self._width:
            self._width = width
            self.times_rendered += 1
            try:
                self._render(width)
            except BaseException as error:
                self.error = error
                self.text = ""
                self._rows = [BlockRow()]
        return self._rows

    def _render(self, width: int) -> None:
        console = Console(file=io.StringIO(), width=width, markup=False, emoji=False, highlight=False)
        segments = segments_of(self._renderable, console)
        safe = (Segment(clean(text).expandtabs(4), style) for text, style, control in segments if not control)

        rows = []
        lines = []
        offset = 0
        for line in Segment.split_lines(safe):
            text = "".join(segment.text for segment in line).rstrip()
            rows.append(_to_row(line, offset, len(text)))
            lines.append(text)
            offset += len(text) + 1
        self.text = "\n".join(lines)
        self._rows = rows or [BlockRow()]


def _to_row(line: list[Segment], offset: int, length: int) -> BlockRow:
    """Turn Rich's segments into a row. What follows the first `length` characters is padding, and is not copied."""
    fragments = []
    column = 0
    for segment in line:
        style = segment.style.clear_meta_and_links() if segment.style else ""
        text = segment.text[: max(length - column, 0)]
        padding = segment.text[len(text) :]
        if text:
            fragments.append(Fragment(text, style, offset + column))
        if padding:
            fragments.append(Fragment(padding, style))
        column += len(segment.text)
    return BlockRow(tuple(fragments), offset)


@immutable
class RenderableBlock(Block):
    """A block that shows a Rich renderable."""

    renderable: GuardedRenderable = field(kw_only=True)

    @property
    def version(self) -> int:
        # Its text depends on the width, and must be that of the rows on screen.
        return self.renderable.times_rendered

    @property
    def text(self) -> str:
        if self.renderable.text is None:
            self.renderable.rows(_WIDTH_OFF_SCREEN)
        return self.renderable.text or ""

    def rows(self, width: int) -> list[BlockRow]:
        rows = self.renderable.rows(self.margin.inner_width(width))
        return self.margin.add_to(rows)


def failure_block(error: BaseException) -> Block:
    """Return the warning that is shown when an extension's renderer fails."""
    cause = f"{type(error).__name__}: {error}"[:300].removesuffix(": ")
    place = place_in_extension(error)
    if place:
        cause = f"{place}: {cause}"
    text = f"The custom renderer failed ({cause}); this is the default view."
    return Block(text, Margin("! ", "  ", "warning"), "warning")
