"""The Textual app: it puts the view on screen, and passes Textual's events to the parts that handle them."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.screen import Screen
from textual.widget import AwaitMount

from lull_tui.key_actions import KeyActions
from lull_tui.launch_options import LaunchOptions
from lull_tui.textual_adapter import QuietApp
from lull_tui.view import View

if TYPE_CHECKING:
    from lull_tui.connection import Connection

_TURNS_TO_OPEN_A_DIALOG = 8
_STRAY_OUTPUT_SECONDS = 0.5  # to let the program finish what it is writing


class MainScreen(Screen[None], inherit_bindings=False):
    """The only screen, unless an extension shows its own."""

    DEFAULT_CSS = "MainScreen { overflow: hidden; align-vertical: bottom; }"


class LullApp(QuietApp, inherit_bindings=False):
    """Wires the view, the keys and the session together."""

    TITLE = "lull"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, options: LaunchOptions) -> None:
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.view = View(self, options)
        self.stylesheet.set_variables(self.get_css_variables())  # the view has set the theme
        self._options = options
        self._key_actions = KeyActions(self.view)

    @property
    def connection(self) -> "Connection | None":
        """The connection to the session, once there is one."""
        return self._key_actions.connection

    async def close_session(self) -> str:
        """Stop all work and close the session. Returns the text to leave in the terminal."""
        self.view.input_area.close_all()
        await self.view.jobs.stop_all()
        try:
            return await self.connection.close() if self.connection else ""
        finally:
            self.view.outbox.close()

    def report_stray_output(self, take_output: Callable[[], str]) -> None:
        """Show, as a notice, what some program wrote to the terminal behind the app's back."""
        self.set_timer(_STRAY_OUTPUT_SECONDS, lambda: self.view.notices.show_stray_output(take_output()))

    def recover_from(self, error: BaseException) -> bool:
        """Keep running if the error belongs to an extension."""
        if self.connection is None:  # until then there are no extensions, and their modules are not imported
            return False
        return self.connection.dialogs.screens.take_error(error)

    def exit(self, *args: Any, **options: Any) -> None:
        """End the app, unless it is an extension that asks."""
        if self.connection:
            self.connection.dialogs.screens.refuse_exit_by(inspect.stack(0)[1].frame)
        super().exit(*args, **options)

    def call_next(self, callback: Callable[..., Any], *args: Any, **options: Any) -> None:
        """Put a time limit on Textual's wait for a new screen."""
        if isinstance(callback, AwaitMount) and self.connection:
            super().call_next(self.connection.dialogs.screens.wait_for_mount, callback)
        else:
            super().call_next(callback, *args, **options)

    def panic(self, *renderables: object) -> None:
        """Raise an error in the extension that calls this, as Lull never does."""
        raise RuntimeError("it called app.panic(); raise an error instead")

    def notify(self, message: str, *args: Any, markup: bool = True, **options: Any) -> None:
        """Show an extension's toast. Broken markup is raised here, as it would fail on the main screen later."""
        if markup:
            Content.from_markup(message)
        super().notify(message, *args, markup=markup, **options)

    def refresh_css(self, animate: bool = True) -> None:
        """Apply a new theme. The first one is in place from the start, so it need not be applied again."""
        if self.screen_stack:
            super().refresh_css(animate)

    def get_default_screen(self) -> Screen[None]:
        """Give Textual the screen to start with."""
        return MainScreen(id="_default")

    def compose(self) -> ComposeResult:
        """Give Textual the widgets of the first paint. The transcript is added after it."""
        yield from self.view.widgets

    def on_mount(self) -> None:
        """Draw the widgets for the first time."""
        for widget in self.view.widgets:
            widget.update()

    def on_ready(self) -> None:
        """Start the session, once the first paint is out."""
        self.call_after_refresh(lambda: self.view.jobs.spawn(self._start_session(), vital=True))

    def on_resize(self) -> None:
        """Wrap everything for the new size."""
        for widget in self.view.widgets:
            widget.redraw()

    def on_text_selected(self) -> None:
        """Copy what the mouse selected."""
        self._key_actions.copy_selection()

    def on_transcript_changed(self) -> None:
        """Keep the search bar's count of matches current."""
        self.view.input_area.redraw()

    async def on_event(self, event: events.Event) -> None:
        """Take focus changes, keys and pastes before Textual does."""
        if isinstance(event, events.AppFocus | events.AppBlur):
            # Textual would restyle the whole screen.
            self.view.terminal_has_focus = isinstance(event, events.AppFocus)
            return
        is_input = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if is_input:
            self.view.last_input_at = time.monotonic()
        if not (is_input and self._key_actions.handle(event)):
            await super().on_event(event)
        elif isinstance(event, events.Key) and not event.is_printable and self.message_queue_size:
            # If this key opens a dialog, the keys that wait behind it are meant for that dialog.
            for _ in range(_TURNS_TO_OPEN_A_DIALOG):
                await asyncio.sleep(0)

    async def _start_session(self) -> None:
        await asyncio.to_thread(import_module, "lull_tui.startup")  # keys go on being echoed meanwhile
        from lull_tui import startup

        if self._options.pick_running:
            await startup.pick_running_session(self.view, self._options)
            return
        connection = await startup.connect(self.view, self._options)
        self._key_actions.connection = connection
        await startup.start(self.view, connection, self._options)
