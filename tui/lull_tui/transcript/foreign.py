"""Draws Rich renderables, which may come from an extension and so may do anything."""

import io
from dataclasses import dataclass, field
from itertools import islice

from rich.console import Console, RenderableType
from rich.segment import Segment

from lull_runtime.system.safe_text import clean
from lull_tui.transcript.blocks import Block
from lull_tui.transcript.rows import Margin, Row, Run

_MOST_SEGMENTS = 200_000  # a renderable is a generator, and may never end


def failure(error: BaseException) -> Block:
    cause = f"{type(error).__name__}: {error}"[:300]
    return Block(
        f"The custom renderer failed ({cause}); this is the default view.", Margin("! ", "  ", "warning"), "warning"
    )


class Drawing:
    """A renderable, and what came of its last drawing."""

    def __init__(self, renderable: RenderableType) -> None:
        self.renderable = renderable
        self.text: str | None = None
        self.error: BaseException | None = None
        self.count = 0
        self._last: tuple[int, list[Row]] | None = None

    def rows(self, width: int) -> list[Row]:
        if self._last is None or self._last[0] != width:
            self.count += 1
            try:
                self._last = width, self._rows(width)
            except (Exception, SystemExit) as error:
                self._last, self.error, self.text = (width, [Row()]), error, ""
        return self._last[1]

    def _rows(self, width: int) -> list[Row]:
        console = Console(file=io.StringIO(), width=width, markup=False, emoji=False, highlight=False)
        segments = list(islice(console.render(self.renderable), _MOST_SEGMENTS + 1))
        if len(segments) > _MOST_SEGMENTS:
            raise ValueError("it draws too much")
        safe = (Segment(clean(text).expandtabs(4), style) for text, style, control in segments if not control)
        rows, lines, offset = [], [], 0
        for line in Segment.split_lines(safe):
            text = "".join(segment.text for segment in line).rstrip()
            runs, at = [], 0
            for part, style, _ in line:
                look = style.clear_meta_and_links() if style else ""
                inked = part[: max(len(text) - at, 0)]
                runs += [Run(inked, look, offset + at), Run(part[len(inked) :], look)]
                at += len(part)
            rows.append(Row(tuple(run for run in runs if run.text), offset))
            lines.append(text)
            offset += len(text) + 1
        self.text = "\n".join(lines)
        return rows or [Row()]


@dataclass(frozen=True)
class Foreign(Block):
    drawing: Drawing = field(kw_only=True)

    @property
    def version(self) -> int:
        return self.drawing.count  # its text depends on the width, and must be that of the rows on screen

    @property
    def text(self) -> str:
        if self.drawing.text is None:
            self.drawing.rows(100)
        return self.drawing.text or ""

    def rows(self, width: int) -> list[Row]:
        return self.margin.around(self.drawing.rows(self.margin.inner(width)))
