"""Which rows are on screen. The view is anchored to a place in the text, so no height is ever summed."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from lull_tui.transcript.blocks import Block, Hint
from lull_tui.transcript.history import History
from lull_tui.transcript.items import Item
from lull_tui.transcript.rows import Row

_KEPT_ROWS, _KEPT_BLOCKS = 1500, 40  # whichever is more; the collector goes through all that is kept


class Place(NamedTuple):
    """Names a block. Places sort in reading order."""

    slot: int
    item: int
    block: int


class Line(NamedTuple):
    """A row on screen. `number` counts the rows of its block; the blank one above an item is -1."""

    place: Place
    number: int
    row: Row
    block: Block


class _Anchor(NamedTuple):
    place: Place
    row: int
    offset: int  # finds the row again at any other width
    width: int


Point = tuple[Place, int]
"""A place and an offset in its text."""

START = Place(0, 0, 0)


class Viewport:
    def __init__(self, history: History) -> None:
        self.history = history
        self.width, self.height = 80, 24
        self.open_groups: set[str] = set()
        self._toggled: dict[tuple[int, int], tuple[str, bool]] = {}
        self._revealed: tuple[int, int] | None = None
        self._anchor: _Anchor | None = None
        self._rows: OrderedDict[Hashable, list[Row]] = OrderedDict()
        self._row_count = 0

    @property
    def following(self) -> bool:
        return self._anchor is None

    def lines(self) -> list[Line]:
        if self._anchor is not None:
            lines = list(islice(self._down(self._anchor), self.height + 1))
            if len(lines) > self.height:
                return lines[:-1]
            self._anchor = None
        return list(islice(self._up(None), self.height))[::-1]

    def follow(self) -> None:
        self._anchor = None

    def scroll(self, rows: int) -> None:
        lines = self.lines()
        if lines and rows:
            top = self._at(lines[0])
            walk = islice(self._down(top), rows + 1) if rows > 0 else islice(self._up(top), -rows)
            for line in walk:
                self._anchor = self._at(line)
            self.lines()

    def show(self, place: Place, offset: int = 0, above: int = 0) -> None:
        """Put that text `above` rows below the top."""
        self._anchor = _Anchor(place, 0, offset, 0)
        for line in list(islice(self._up(self._anchor), above)):
            self._anchor = self._at(line)
        self.lines()

    def item(self, place: Place) -> Item:
        return self.history[place.slot][place.item]

    def expanded(self, slot: int, index: int) -> bool:
        group = self.history[slot][index].group
        if group and (slot, index) == self._revealed:
            return True
        toggled = self._toggled.get((slot, index))
        return toggled[1] if toggled else group in self.open_groups

    def reveal(self, point: Point) -> None:
        """Bring that text into view. An item that had to be opened for it closes again at the next reveal."""
        place, offset = point
        self._revealed = place[:2]
        runs = (run for line in self.lines()[:-1] if line.place == place for run in line.row.runs)
        if not any(0 <= run.offset <= offset < run.offset + len(run.text) for run in runs):
            self.show(place, offset, above=self.height // 3)

    def toggle(self, slot: int, index: int) -> None:
        """Open or close one item, which stays where it is on screen."""
        items = self.history[slot]
        if index >= len(items) or not (group := items[index].group):
            return
        top = self.lines()[0]
        self._toggled[slot, index] = group, not self.expanded(slot, index)
        self._revealed = None if self._revealed == (slot, index) else self._revealed
        if top.place[:2] == (slot, index):
            self.show(Place(slot, index, 0))
        else:
            self._anchor = self._at(top)

    def open_group(self, group: str, expanded: bool) -> None:
        (self.open_groups.add if expanded else self.open_groups.discard)(group)
        self._toggled = {key: toggled for key, toggled in self._toggled.items() if toggled[0] != group}
        self._revealed = None
        if self._anchor:
            slot, index, _ = self._anchor.place
            if any(item.group == group for item in self.history[slot][index : index + 1]):
                self.show(Place(slot, index, 0))

    def text(self, start: Point, end: Point) -> str:
        """The text between two points, as it was before wrapping."""
        parts: list[str] = []
        previous = None
        for place, block in self._forward(start[0]):
            if place > end[0]:
                break
            if isinstance(block, Hint):
                continue
            first = start[1] if place == start[0] else 0
            last = end[1] if place == end[0] else len(block.text)
            if previous is not None and not block.joined:
                parts.append("\n" if previous[:2] == place[:2] else "\n\n")
            if start[0] != end[0] and last:  # a part of one block is copied bare, without list or table marks
                parts.append(block.margin.source if first <= block.inset else "")
                first = 0 if first <= block.inset else first
                last = len(block.text) if last >= len(block.text) - block.inset else last
            parts.append(block.text[first:last])
            previous = place
        return "".join(parts)

    def _at(self, line: Line) -> _Anchor:
        return _Anchor(line.place, line.number, line.row.start, self.width)

    def _blocks(self, slot: int, index: int) -> Sequence[Block]:
        return self.history[slot][index].blocks(self.expanded(slot, index))

    def _forward(self, start: Place) -> Iterator[tuple[Place, Block]]:
        for slot in range(start.slot, len(self.history)):
            for index in range(start.item if slot == start.slot else 0, len(self.history[slot])):
                blocks = self._blocks(slot, index)
                for n in range(start.block if (slot, index) == start[:2] else 0, len(blocks)):
                    yield Place(slot, index, n), blocks[n]

    def _backward(self, end: Place) -> Iterator[tuple[Place, Block]]:
        """The blocks before `end`, nearest first."""
        for slot in range(min(end.slot, len(self.history) - 1), -1, -1):
            count = len(self.history[slot])
            for index in reversed(range(min(end.item + 1, count) if slot == end.slot else count)):
                blocks = self._blocks(slot, index)
                for n in reversed(range(min(end.block, len(blocks)) if (slot, index) == end[:2] else len(blocks))):
                    yield Place(slot, index, n), blocks[n]

    def _down(self, anchor: _Anchor) -> Iterator[Line]:
        for place, block in self._forward(anchor.place):
            lines = self._lines(place, block)
            yield from lines[self._find(lines, anchor) :] if place == anchor.place else lines

    def _up(self, anchor: _Anchor | None) -> Iterator[Line]:
        """The rows above the anchor, or above the end, nearest first."""
        end = anchor.place._replace(block=anchor.place.block + 1) if anchor else Place(len(self.history), 0, 0)
        for place, block in self._backward(end):
            lines = self._lines(place, block)
            yield from reversed(lines[: self._find(lines, anchor)] if anchor and place == anchor.place else lines)

    def _find(self, lines: list[Line], anchor: _Anchor) -> int:
        if anchor.width == self.width or anchor.row < 0:
            return max(min(anchor.row - lines[0].number, len(lines) - 1), 0)
        reached = [n for n, line in enumerate(lines) if line.number >= 0 and line.row.start <= anchor.offset]
        return max(reached, key=lambda n: lines[n].row.start, default=0)

    def _lines(self, place: Place, block: Block) -> list[Line]:
        key = block, self.width, block.version
        rows = self._rows.get(key)
        if rows is None:
            rows = self._rows[key] = block.rows(self.width)
            self._row_count += len(rows)
            while self._row_count > _KEPT_ROWS and len(self._rows) > _KEPT_BLOCKS:
                self._row_count -= len(self._rows.popitem(last=False)[1])
        else:
            self._rows.move_to_end(key)
        lines = [Line(place, n, row, block) for n, row in enumerate(rows)]
        return [Line(place, -1, Row(), block), *lines] if place.block == 0 and self._spaced(place) else lines

    def _spaced(self, place: Place) -> bool:
        above = next(self._backward(place), None)
        return above is not None and not (self._compact(above[0]) and self._compact(place))

    def _compact(self, place: Place) -> bool:
        return not self.expanded(place.slot, place.item) and self.item(place).compact
