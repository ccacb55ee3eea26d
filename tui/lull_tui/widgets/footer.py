"""The last rows of the screen: what the session is waiting for, where it works, and with which model."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from lull_runtime.system.units import duration
from lull_tui.widgets.rows import GUTTER, Row, Rows, fit, joined, one_line, rule, spread, width_of

_FLASH_SECONDS = 3.0
_TIMED_AFTER = 3.0


@dataclass(frozen=True)
class FooterInfo:
    place: Row = ()
    model: Row = ()
    level: Row = ()
    figures: Row = ()  # context and cost
    badges: Row = ()
    items: Sequence[Row] = ()  # of extensions
    waiting: str = ""
    way_out: str = ""  # the key that ends the wait


class Footer(Rows):
    def __init__(self, facts: FooterInfo) -> None:
        super().__init__()
        self.clock = time.monotonic
        self.flashing = ""
        self._facts = facts
        self._busy_since = 0.0
        self._tick: asyncio.TimerHandle | None = None
        self._unflash: asyncio.TimerHandle | None = None

    def show(self, facts: FooterInfo) -> None:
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
        facts, room = self._facts, width - 4
        doing, aside = self._activity()
        left = joined([facts.badges, [*doing, *aside] if doing else facts.place], (" ", ""))
        # As room runs out the thinking level goes, then the model; a wait is worth more room than a folder's name.
        needed = width_of(left) if doing else min(width_of(left), width_of(facts.badges) + 12)
        rights = [joined(parts) for parts in ([facts.model, facts.level, facts.figures], [facts.model, facts.figures])]
        rights += [list(facts.figures)] if doing else [fit(rights[-1], room - needed - 2)]
        right = next((one for one in rights if needed + 2 + width_of(one) <= room), [])
        if doing and width_of(left) > room:
            left = [*fit(joined([facts.badges, doing], (" ", "")), room - width_of(aside)), *aside]
        items, flash = joined(facts.items), [(one_line(self.flashing), "accent")] if self.flashing else []
        inline = width_of(items) <= room or height <= 12
        rows: list[Row] = [rule(width, right=flash or (items if inline else []), share=1)]
        rows.append(spread([GUTTER, *left], right, width, keep=0))
        return rows if inline else [*rows, fit([GUTTER, *items], width - 2)]

    def _activity(self) -> tuple[Row, Row]:
        if not self._facts.waiting:
            return [], []
        elapsed = self.clock() - self._busy_since
        if self._tick is None:  # only while there is work, so that an idle app never wakes
            self._tick = asyncio.get_running_loop().call_later(1.01 - elapsed % 1, self._ticked)
        parts = [duration(elapsed) if elapsed >= _TIMED_AFTER else "", self._facts.way_out]
        aside = "".join(f" · {part}" for part in parts if part)
        return [("● ", "accent"), (one_line(self._facts.waiting), "")], [(aside, "muted")]

    def _ticked(self) -> None:
        self._tick = None
        self.redraw()
