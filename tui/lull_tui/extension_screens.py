"""Shows an extension's own Textual screen, and keeps whatever that does from ending or freezing the app."""

import asyncio
from contextlib import suppress
from types import FrameType
from typing import Any

from textual.events import Key
from textual.screen import Screen
from textual.widget import AwaitMount, Widget

from lull_extensions.calling import as_exception
from lull_extensions.extension import Exited
from lull_extensions.loading.importer import is_extension_frame, place_in_extension
from lull_tui.keys import LISTS
from lull_tui.textual_adapter import end_message_loops
from lull_tui.view import View

_HANDLER_SECONDS = 2.0  # that a screen's handlers may hold the keys up, as it opens or closes
# They call `app.exit` for an extension that has scheduled it, or bound a key to "quit". Lull does neither.
_GO_BETWEENS = ("textual.app", "textual._callback", "asyncio.events")


class ExtensionScreens:
    """Stands behind `ui.custom`. One screen is up at a time, with those that it opens itself."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._answer: asyncio.Future[Any] | None = None  # set while a screen is up

    async def show(self, screen: Any) -> Any:
        """Show a screen, or an instance of its class. Returns what it is dismissed with, or raises its error."""
        if isinstance(screen, type):
            screen = screen()
        if not isinstance(screen, Screen):
            raise TypeError(f"ui.custom takes a Textual screen, not {type(screen).__name__}")
        app = self._view.app
        if not app.is_running:
            return None
        answer = asyncio.get_running_loop().create_future()
        self._answer = answer
        styles_before = dict(app.stylesheet.source)

        def dismissed(result: object) -> None:
            if not answer.done():
                answer.set_result(result)

        def ended(_: object) -> None:
            was_replaced = self._view.shows_custom_screen and screen not in app.screen_stack
            if not was_replaced:
                app.call_later(dismissed, None)  # after the result of a `dismiss`, if there was one

        try:
            app.push_screen(screen, dismissed)
            screen.task.add_done_callback(ended)
            return await answer
        except Exception as error:
            from lull_tui.screen_errors import readable

            app.stylesheet.source = styles_before  # broken CSS would fail every later layout
            app.stylesheet.reparse()
            raise readable(error) from error.__cause__
        finally:
            try:
                await self._close(screen)
            finally:
                self._answer = None

    def close_on(self, event: Key) -> bool:
        """Close the screen if this key asks for that. Returns whether it did.

        Ctrl+C always does, and Esc does unless the screen has a use for it.
        """
        if self._view.keys.action(event.key, LISTS) != "cancel":
            return False
        if event.key == "escape" and _uses_escape(self._view.app.screen):
            return False
        if self._answer and not self._answer.done():
            self._answer.set_result(None)
        return True

    def take_error(self, error: BaseException) -> bool:
        """Raise an error of the app's in the extension whose screen is up, or report what a closed one left behind.

        Returns whether it was an extension's, so that the app can go on.
        """
        if self._answer:
            if not self._answer.done():
                self._answer.set_exception(as_exception(error))
        elif place_in_extension(error):
            asyncio.get_running_loop().call_exception_handler({"message": "a screen failed", "exception": error})
        elif isinstance(error, Exited):
            self._view.notices.warn(f"An extension failed: {error}")
        else:
            return False
        return True

    def refuse_exit_by(self, caller: FrameType) -> None:
        """Raise `Exited` if that caller of `app.exit` is an extension, or acts for one."""
        if is_extension_frame(caller) or caller.f_globals.get("__name__") in _GO_BETWEENS:
            raise Exited("it called app.exit(); to close a screen, call its dismiss()")

    async def wait_for_mount(self, mounting: AwaitMount) -> None:
        """Wait for a screen to mount. The app reads no key meanwhile, so it does not wait out a slow `on_mount`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDLER_SECONDS):
                await mounting

    async def _close(self, screen: Screen[Any]) -> None:
        """Take all screens but the main one down. The app reads no key until their handlers have returned."""
        app = self._view.app
        widgets = set(screen.walk_children(Widget, with_self=True))
        while self._view.shows_custom_screen and app.is_running:
            widgets.update(app.screen.walk_children(Widget, with_self=True))
            app.pop_screen()
        await end_message_loops(widgets, _HANDLER_SECONDS)


def _uses_escape(screen: Screen[Any]) -> bool:
    return "escape" in screen.active_bindings or hasattr(screen, "on_key") or hasattr(screen, "key_escape")
