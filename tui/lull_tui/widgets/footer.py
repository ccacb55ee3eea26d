"""The last rows of the screen: what the session is waiting for, where it works, and with which model."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import field

from lull_runtime.immutable import immutable
from lull_runtime.system.units import duration
from lull_tui.widgets.row_widget import RowWidget
from lull_tui.widgets.rows import GUTTER, Row, Span, excerpt, fit, joined, rule, shortened, spread, width_of

_FLASH_SECONDS = 3.0
_CLOCK_AFTER_SECONDS = 3.0  # a shorter wait shows no clock
_MIN_PLACE_WIDTH = 12
_SPACE: Span = (" ", "")


@immutable
class FooterInfo:
    """What the footer shows."""

    place: Row = ()  # the working directory
    model: Row = ()
    level: Row = ()  # of thinking
    figures: Row = ()  # context and cost
    badges: Row = ()
    items: Sequence[Row] = ()  # extensions' status items
    waiting: str = ""  # what the session waits for; it is shown in place of the directory
    styled_waiting: Row = field(default=(), kw_only=True)  # the same in an extension's styles
    indicator: Row = field(default=(("●", "accent"),), kw_only=True)
    way_out: str = ""  # the key that ends the wait


class Footer(RowWidget):
    """A rule that carries extensions' status items, their widgets, and the session's status line."""

    def __init__(self, info: FooterInfo) -> None:
        super().__init__()
        self.clock = time.monotonic
        self.flashing = ""
        self.widget_rows: Callable[[int], list[Row]] = lambda width: []
        self.replacement_rows: Callable[[int], list[Row]] = lambda width: []  # an extension's own status line
        self._info = info
        self._busy_since = 0.0
        self._tick_timer: asyncio.TimerHandle | None = None
        self._flash_timer: asyncio.TimerHandle | None = None

    def show(self, info: FooterInfo) -> None:
        """Show new information, if it differs."""
        if info.waiting and not self._info.waiting:
            self._busy_since = self.clock()
        if info != self._info:
            self._info = info
            self.redraw()

    def flash(self, text: str) -> None:
        """Show a short message for a few seconds. "" removes it."""
        if self._flash_timer:
            self._flash_timer.cancel()
            self._flash_timer = None
        if text:
            self._flash_timer = asyncio.get_running_loop().call_later(_FLASH_SECONDS, self.flash, "")
        self.flashing = text
        self.redraw()

    def draw(self, width: int, height: int) -> list[Row]:
        items = joined(self._info.items)
        items_get_own_row = width_of(items) > width - 4 and height > 12
        on_rule: Row
        if self.flashing:
            on_rule = [(excerpt(self.flashing), "accent")]
        elif items_get_own_row:
            on_rule = []
        else:
            on_rule = items

        most_rows = max(height // 6, 2)
        replacement = shortened(self.replacement_rows(width), most_rows)
        badges: Row = ()
        if replacement and not self._info.waiting:  # the status line is gone, and a mode must stay in sight
            badges = self._info.badges
        rows: list[Row] = [rule(width, badges, on_rule, share=0.7 if badges else 1)]
        rows += shortened(self.widget_rows(width), most_rows)
        rows += replacement
        if self._info.waiting or not replacement:
            rows.append(self._status_line(width))
        if items_get_own_row:
            rows.append(fit([GUTTER, *items], width - 2))
        return rows

    def _status_line(self, width: int) -> Row:
        left, right = self._busy_status(width - 4) if self._info.waiting else self._idle_status(width - 4)
        return spread([GUTTER, *left], right, width, keep=0)

    def _idle_status(self, width: int) -> tuple[Row, Row]:
        """Return the two ends of the status line. As room runs out, the directory is cut, then the right end."""
        info = self._info
        left = joined([info.badges, info.place], _SPACE)
        needed = min(width_of(left), width_of(info.badges) + _MIN_PLACE_WIDTH)
        free = width - needed - 2
        full = joined([info.model, info.level, info.figures])
        without_level = joined([info.model, info.figures])
        return left, _first_that_fits([full, fit(without_level, free)], free)

    def _busy_status(self, width: int) -> tuple[Row, Row]:
        """Return the two ends of the status line. The wait comes first: the level goes, the model, the figures."""
        info = self._info
        words = info.styled_waiting or [(excerpt(info.waiting), "")]
        activity = joined([info.badges, joined([info.indicator, words], (" ", "accent"))], _SPACE)
        clock_and_key = [(self._clock_and_key(), "muted")]
        free = width - width_of(activity) - width_of(clock_and_key) - 2
        full = joined([info.model, info.level, info.figures])
        without_level = joined([info.model, info.figures])
        left = [*fit(activity, width - width_of(clock_and_key)), *clock_and_key]
        return left, _first_that_fits([full, without_level, info.figures], free)

    def _clock_and_key(self) -> str:
        elapsed = self.clock() - self._busy_since
        if self._tick_timer is None:  # set only while there is work, so that an idle app never wakes
            until_next_second = 1.01 - elapsed % 1
            self._tick_timer = asyncio.get_running_loop().call_later(until_next_second, self._tick)
        text = ""
        if elapsed >= _CLOCK_AFTER_SECONDS:
            text += f" · {duration(elapsed, whole=True)} in all"  # of the whole run, not of this step
        if self._info.way_out:
            text += f" · {self._info.way_out}"
        return text

    def _tick(self) -> None:
        self._tick_timer = None
        self.redraw()


def _first_that_fits(candidates: list[Row], width: int) -> Row:
    for row in candidates:
        if width_of(row) <= width:
            return row
    return []
