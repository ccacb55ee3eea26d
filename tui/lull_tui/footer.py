"""The last rows of the screen: what the session is waiting for, where it works, and with which model."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from lull_tui.figures import duration
from lull_tui.rows import GUTTER, Row, Rows, fit, joined, one_line, rule, spread, width_of

_FLASH_SECONDS = 3.0
_TIMED_AFTER = 3.0


@dataclass(frozen=True)
class Facts:
    place: Row = ()
    model: Row = ()
    figures: Row = ()  # context and cost
    badges: Row = ()
    items: Sequence[Row] = ()  # of extensions
    waiting: str = ""
    way_out: str = ""  # the key that ends the wait


class Footer(Rows):
    def __init__(self, facts: Facts) -> None:
        super().__init__()
        self.clock = time.monotonic
        self.flashing = ""
        self._facts = facts
        self._busy_since = 0.0
        self._tick: asyncio.TimerHandle | None = None
        self._unflash: asyncio.TimerHandle | None = None

    def show(self, facts: Facts) -> None:
        if facts.waiting and not self._facts.waiting:
            self._busy_since = self.clock()
        if facts != self._facts:
            self._facts = facts
            self.redraw()

    def flash(self, text: str) -> None:
        """Say something for a moment."""
        if self._unflash:
            self._unflash.cancel()
        self._unflash = asyncio.get_running_loop().call_later(_FLASH_SECONDS, self.flash, "") if text else None
        self.flashing = text
        self.redraw()

    def draw(self, width: int, height: int) -> list[Row]:
        facts = self._facts
        rows: list[Row] = [
            rule(width, self._activity(width), [(self.flashing, "accent")] if self.flashing else [], share=0.8)
        ]
        left = joined([facts.badges, facts.place], (" ", ""))
        room = width - 4 - min(width_of(left) + 2, max(width // 4, width_of(facts.badges) + 2))
        right = joined([fit(facts.model, room - width_of(facts.figures) - 3), facts.figures])
        rows.append(spread([GUTTER, *left], right, width, keep=0))
        if facts.items and height > 10:
            rows.append(fit([GUTTER, *joined(facts.items)], width - 2))
        return rows

    def _activity(self, width: int) -> Row:
        if not self._facts.waiting:
            return []
        elapsed = self.clock() - self._busy_since
        if self._tick is None:  # only while there is work, so that an idle app never wakes
            self._tick = asyncio.get_running_loop().call_later(1.01 - elapsed % 1, self._ticked)
        after = [duration(elapsed) if elapsed >= _TIMED_AFTER else "", self._facts.way_out]
        tail = "".join(f" · {part}" for part in after if part)
        return [("● ", "accent"), *fit([(one_line(self._facts.waiting), "")], width - 8 - len(tail)), (tail, "muted")]

    def _ticked(self) -> None:
        self._tick = None
        self.redraw()
