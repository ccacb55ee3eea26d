"""The one module that uses Textual's private names. Check it first when Textual is upgraded."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from textual import _ansi_sequences, _keyboard_protocol, _xterm_parser, keys
from textual.app import App
from textual.color import Color
from textual.driver import Driver
from textual.filter import LineFilter
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

ANSI_KEYS: Mapping[str, object] = _ansi_sequences.ANSI_SEQUENCES_KEYS
"""What each traditional key sequence stands for: a tuple of Textual's keys, a character, or a mark to ignore it."""

KITTY_KEYS: Mapping[str, str] = _keyboard_protocol.FUNCTIONAL_KEYS
"""The names of the kitty protocol's function keys, by their code and final character."""


def symbol_key_name(symbol: str) -> str:
    """Return Textual's name for the key that types a symbol, such as "left_square_bracket"."""
    name = keys._character_to_key(symbol)
    return keys.KEY_NAME_REPLACEMENTS.get(name, name)


class MouseParser:
    """Turns the terminal's mouse reports into Textual's events. It remembers the last position, for drags."""

    def __init__(self) -> None:
        self._parser = _xterm_parser.XTermParser()

    def parse(self, sequence: str) -> Message | None:
        """Return the event for one report, or `None` if the report is malformed."""
        return self._parser.parse_mouse_code(sequence)


def app_context(app: App[Any]) -> AbstractContextManager[None]:
    """Make `app` Textual's active app, for code that the event loop calls directly."""
    return app._context()


def driver_of(app: App[Any]) -> Driver | None:
    """Return the driver that the app writes to, once it runs."""
    return app._driver


def is_exiting(app: App[Any]) -> bool:
    """Return whether `app.exit` has been called."""
    return app._exit


def run_for(widget: Widget, draw: Callable[[], object]) -> None:
    """Run `draw` as one of the widget's message handlers would be run, but without the turns of its queue."""
    if not widget.is_attached or not widget.app.is_running:
        return
    try:
        with app_context(widget.app):
            draw()
    except Exception as error:
        widget.app._handle_exception(error)


async def end_message_loops(widgets: Iterable[Widget], grace: float) -> None:
    """Wait for widgets that are being removed, and cancel the handlers that take longer than `grace` seconds."""
    running = {widget: widget._task for widget in widgets if widget._task}
    if running:
        await asyncio.wait(running.values(), timeout=grace)
    for widget, task in running.items():
        task.cancel()
        widget._task = None  # or the app would await it as it closes, and raise whatever ended it


def repaint_now(widget: Widget, regions: Iterable[Region]) -> None:
    """Send regions of a widget to the terminal at once, or with the next frame if a layout is due.

    `Widget.refresh` always waits for the next frame, which during a reply is most of the time that a key takes to show.
    """
    app = widget.app
    screen = widget.screen
    layout_is_due = screen._layout_required or widget._layout_required
    if screen is not app.screen or layout_is_due or app._batch_count:
        widget.refresh(*regions)
        return
    widget._set_dirty(*regions)
    screen._compositor.update_widgets({widget, *screen._dirty_widgets})
    screen._compositor_refresh()


class WholeStrip(Strip):
    """A strip that is not kept in its own caches, so it is freed without the garbage collector."""

    __slots__ = ()

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        """Cut the strip in pieces. A single piece that is the whole strip is not cached."""
        cuts = list(cuts)
        if cuts == [self.cell_length]:
            return [self]
        return super().divide(cuts)

    def apply_filter(self, filter: LineFilter, background: Color) -> Strip:
        """Apply a colour filter. The result is again a `WholeStrip`."""
        filtered = self._filter_cache.get((filter, background))
        if filtered is None:
            filtered = WholeStrip(filter.apply(list(self), background), self.cell_length)
            self._filter_cache[filter, background] = filtered
        return filtered


class QuietApp(App[int], inherit_bindings=False):
    """An app that prints no crash report. Textual's lists local variables, and keys and prompts are among them."""

    failure: BaseException | None = None
    """The error that ended the app, for whoever ran it to raise."""

    def recover_from(self, error: BaseException) -> bool:
        """Deal with an error that would end the app. Returns whether the app can go on."""
        return False

    async def _dispatch_message(self, message: Message) -> None:
        await self._recovering(super()._dispatch_message(message))

    async def _flush_next_callbacks(self) -> None:
        await self._recovering(super()._flush_next_callbacks())

    async def _recovering(self, work: Awaitable[None]) -> None:
        """Textual leaves the app's message loop after any error in `work`, even one that the app has recovered from."""
        try:
            await work
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():  # else it is the end of a screen that the app was waiting for
                raise
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            if not self.recover_from(error):
                raise

    def _handle_exception(self, error: Exception) -> None:
        if self.recover_from(error):
            return
        self.failure = self.failure or error
        self._exception = self._exception or error
        self._exception_event.set()
        self._close_messages_no_wait()


class DriverBase(Driver):
    """Textual's driver, with public names for what a subclass needs of it."""

    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self.app = app
        self.loop = self._loop

    def set_size(self, size: tuple[int, int]) -> None:
        """Record the terminal's columns and lines."""
        self._size = size
