"""Works out which rows are on screen. The view is anchored to a place in the text, so no height is ever summed."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from lull_tui.transcript.blocks import Block, HintBlock
from lull_tui.transcript.history import TranscriptHistory
from lull_tui.transcript.item import Group, TranscriptItem
from lull_tui.transcript.layout import BlockRow

# The cache of rows keeps whichever is more. It is small because the garbage collector goes through all of it.
_CACHED_ROWS = 1500
_CACHED_BLOCKS = 40

_GAP = -1  # the number of the blank row above an item

_ItemKey = tuple[int, int]
"""A slot of the history, and the index of an item in it."""


class BlockPlace(NamedTuple):
    """The address of a block. Places sort in reading order."""

    slot: int
    item: int
    block: int

    @property
    def item_key(self) -> _ItemKey:
        """The address of the block's item."""
        return self.slot, self.item


class Point(NamedTuple):
    """The address of a character: a block, and an offset in its text."""

    place: BlockPlace
    offset: int


class ScreenLine(NamedTuple):
    """A row on screen, with the block that it belongs to."""

    place: BlockPlace
    number: int  # among the rows of its block
    row: BlockRow
    block: Block

    @property
    def is_gap(self) -> bool:
        """Whether this is the blank row above an item."""
        return self.number == _GAP


class _Anchor(NamedTuple):
    """The top row of the screen, while the view is not following the end."""

    place: BlockPlace
    row: int  # valid at `width`
    offset: int  # finds the row again at any other width
    width: int


class _Toggle(NamedTuple):
    """The state of an item that was opened or closed by a click."""

    group: Group
    expanded: bool


START = BlockPlace(0, 0, 0)


class Viewport:
    """The visible part of a history: where it is scrolled to, and which items are open."""

    def __init__(self, history: TranscriptHistory) -> None:
        self.history = history
        self.width = 80
        self.height = 24
        self.open_groups: set[Group] = set()
        self._toggles: dict[_ItemKey, _Toggle] = {}
        self._revealed: _ItemKey | None = None  # open only while a search is at it
        self._anchor: _Anchor | None = None
        self._row_cache: OrderedDict[Hashable, list[BlockRow]] = OrderedDict()
        self._cached_row_count = 0

    # Scrolling

    @property
    def is_following(self) -> bool:
        """Whether the view stays at the end as more arrives."""
        return self._anchor is None

    def lines(self) -> list[ScreenLine]:
        """Return the rows on screen. If the end is among them, the view follows it from now on."""
        if self._anchor is not None:
            lines = list(islice(self._lines_from(self._anchor), self.height + 1))
            if len(lines) > self.height:
                return lines[:-1]
            self._anchor = None
        lines = list(islice(self._lines_above(None), self.height))
        lines.reverse()
        return lines

    def follow(self) -> None:
        """Go to the end, and stay there."""
        self._anchor = None

    def scroll(self, rows: int) -> None:
        """Scroll down, or up if `rows` is negative."""
        lines = self.lines()
        if not lines or rows == 0:
            return
        top = self._anchor_at(lines[0])
        if rows > 0:
            passed = islice(self._lines_from(top), rows + 1)
        else:
            passed = islice(self._lines_above(top), -rows)
        for line in passed:
            self._anchor = self._anchor_at(line)
        self.lines()  # follows again if the end came into view

    def show(self, place: BlockPlace, offset: int = 0, above: int = 0) -> None:
        """Scroll so that the text at `offset` in a block is `above` rows below the top."""
        self._anchor = _Anchor(place, row=0, offset=offset, width=0)
        for line in list(islice(self._lines_above(self._anchor), above)):
            self._anchor = self._anchor_at(line)
        self.lines()  # follows again if the end came into view

    def show_previous_prompt(self) -> None:
        """Scroll up to the nearest prompt that starts above the top row, or else to the start."""
        lines = self.lines()
        if not lines:
            return
        top = lines[0]
        slot_starts_above = top.place.item > 0 or top.place.block > 0 or top.number > 0
        end = top.place.slot + 1 if slot_starts_above else top.place.slot
        for slot in reversed(range(end)):
            if self.history.is_prompt(slot):
                self.show(BlockPlace(slot, 0, 0))
                return
        self.show(START)

    def show_next_prompt(self) -> None:
        """Scroll down to the next prompt that starts below the top row, or else to the end."""
        lines = self.lines()
        if not lines:
            return
        top = lines[0]
        start = top.place.slot if top.is_gap else top.place.slot + 1
        for slot in range(start, len(self.history)):
            if self.history.is_prompt(slot):
                self.show(BlockPlace(slot, 0, 0))
                return
        self.follow()

    def reveal(self, point: Point) -> None:
        """Bring a character into view. An item that had to be opened for it closes again at the next reveal."""
        self._revealed = point.place.item_key
        if not self._is_visible(point):
            self.show(point.place, point.offset, above=self.height // 3)

    def _is_visible(self, point: Point) -> bool:
        for line in self.lines()[:-1]:  # the last row may be covered by "more below"
            if line.place != point.place:
                continue
            for fragment in line.row.text_fragments():
                if point.offset in range(fragment.offset, fragment.end):
                    return True
        return False

    # Opening and closing items

    def item(self, place: BlockPlace) -> TranscriptItem:
        """Return the item that a block belongs to."""
        return self.history[place.slot][place.item]

    def toggle(self, slot: int, index: int) -> None:
        """Open or close one item, which stays where it is on screen."""
        items = self.history[slot]
        if index >= len(items):
            return
        group = items[index].group
        if group is None:
            return
        key = (slot, index)
        top = self.lines()[0]
        self._toggles[key] = _Toggle(group, not self._is_expanded(slot, index))
        if self._revealed == key:
            self._revealed = None
        if top.place.item_key == key:
            self.show(BlockPlace(slot, index, 0))
        else:
            self._anchor = self._anchor_at(top)

    def set_group_expanded(self, group: Group, expanded: bool) -> None:
        """Open or close all items of a group, including those that were toggled one by one."""
        if expanded:
            self.open_groups.add(group)
        else:
            self.open_groups.discard(group)
        self._toggles = {key: toggle for key, toggle in self._toggles.items() if toggle.group != group}
        self._revealed = None
        if self._anchor is None:
            return
        slot, index = self._anchor.place.item_key
        items = self.history[slot]
        if index < len(items) and items[index].group == group:  # the anchor's block may be gone
            self.show(BlockPlace(slot, index, 0))

    def _is_expanded(self, slot: int, index: int) -> bool:
        group = self.history[slot][index].group
        if group and (slot, index) == self._revealed:
            return True
        toggle = self._toggles.get((slot, index))
        if toggle:
            return toggle.expanded
        return group in self.open_groups

    # Copying

    def text(self, start: Point, end: Point) -> str:
        """Return the text between two points, as it was before wrapping."""
        parts: list[str] = []
        previous: BlockPlace | None = None
        # A part of one block is copied bare, without the marks of its list or table.
        with_marks = start.place != end.place
        for place, block in self._blocks_from(start.place):
            if place > end.place:
                break
            if isinstance(block, HintBlock):
                continue
            first = start.offset if place == start.place else 0
            last = end.offset if place == end.place else len(block.text)
            if previous is not None and not block.continues_line:
                same_item = previous.item_key == place.item_key
                parts.append("\n" if same_item else "\n\n")
            if with_marks and last > 0:
                if first <= block.inset:
                    parts.append(block.margin.copied_as)
                    first = 0
                if last >= len(block.text) - block.inset:
                    last = len(block.text)
            parts.append(block.text[first:last])
            previous = place
        return "".join(parts)

    # Walking through blocks and rows

    def _anchor_at(self, line: ScreenLine) -> _Anchor:
        return _Anchor(line.place, line.number, line.row.start, self.width)

    def _item_blocks(self, slot: int, index: int) -> Sequence[Block]:
        return self.history[slot][index].blocks(self._is_expanded(slot, index))

    def _blocks_from(self, start: BlockPlace) -> Iterator[tuple[BlockPlace, Block]]:
        """Yield the blocks from `start` on."""
        for slot in range(start.slot, len(self.history)):
            first_item = start.item if slot == start.slot else 0
            for index in range(first_item, len(self.history[slot])):
                blocks = self._item_blocks(slot, index)
                first_block = start.block if slot == start.slot and index == start.item else 0
                for number in range(first_block, len(blocks)):
                    yield BlockPlace(slot, index, number), blocks[number]

    def _blocks_before(self, end: BlockPlace) -> Iterator[tuple[BlockPlace, Block]]:
        """Yield the blocks before `end`, nearest first."""
        last_slot = min(end.slot, len(self.history) - 1)
        for slot in range(last_slot, -1, -1):
            item_count = len(self.history[slot])
            if slot == end.slot:
                item_count = min(end.item + 1, item_count)
            for index in reversed(range(item_count)):
                blocks = self._item_blocks(slot, index)
                block_count = len(blocks)
                if slot == end.slot and index == end.item:
                    block_count = min(end.block, block_count)
                for number in reversed(range(block_count)):
                    yield BlockPlace(slot, index, number), blocks[number]

    def _lines_from(self, anchor: _Anchor) -> Iterator[ScreenLine]:
        """Yield the rows from the anchor down."""
        for place, block in self._blocks_from(anchor.place):
            lines = self._block_lines(place, block)
            if place == anchor.place:
                lines = lines[self._index_of(anchor, lines) :]
            yield from lines

    def _lines_above(self, anchor: _Anchor | None) -> Iterator[ScreenLine]:
        """Yield the rows above the anchor, or above the end, nearest first."""
        if anchor is None:
            end = BlockPlace(len(self.history), 0, 0)
        else:
            end = anchor.place._replace(block=anchor.place.block + 1)
        for place, block in self._blocks_before(end):
            lines = self._block_lines(place, block)
            if anchor and place == anchor.place:
                lines = lines[: self._index_of(anchor, lines)]
            yield from reversed(lines)

    def _index_of(self, anchor: _Anchor, lines: list[ScreenLine]) -> int:
        """Find the anchor's row among those of its block, which may have been wrapped to another width since."""
        if anchor.width == self.width or anchor.row == _GAP:
            index = anchor.row - lines[0].number
            return max(min(index, len(lines) - 1), 0)
        reached = [index for index, line in enumerate(lines) if not line.is_gap and line.row.start <= anchor.offset]
        return max(reached, key=lambda index: lines[index].row.start, default=0)

    def _block_lines(self, place: BlockPlace, block: Block) -> list[ScreenLine]:
        lines = [ScreenLine(place, number, row, block) for number, row in enumerate(self._block_rows(block))]
        if place.block == 0 and self._needs_gap(place):
            lines.insert(0, ScreenLine(place, _GAP, BlockRow(), block))
        return lines

    def _block_rows(self, block: Block) -> list[BlockRow]:
        key = (block, self.width, block.version)
        rows = self._row_cache.get(key)
        if rows is not None:
            self._row_cache.move_to_end(key)
            return rows
        rows = block.rows(self.width)
        self._row_cache[key] = rows
        self._cached_row_count += len(rows)
        while self._cached_row_count > _CACHED_ROWS and len(self._row_cache) > _CACHED_BLOCKS:
            _, dropped = self._row_cache.popitem(last=False)
            self._cached_row_count -= len(dropped)
        return rows

    def _needs_gap(self, place: BlockPlace) -> bool:
        """Return whether a blank row goes above the item that starts at `place`."""
        above = next(self._blocks_before(place), None)
        if above is None:
            return False
        above_place, _ = above
        return not (self._is_compact(above_place) and self._is_compact(place))

    def _is_compact(self, place: BlockPlace) -> bool:
        return not self._is_expanded(place.slot, place.item) and self.item(place).is_compact
