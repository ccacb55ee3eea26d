"""The Textual app: it puts the parts on screen and connects them."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual import events
from textual.app import App, ComposeResult
from textual.screen import Screen

from lull_runtime.errors import LullError
from lull_runtime.system.paths import Paths
from lull_runtime.system.units import short_path
from lull_themes import Theme, load_theme
from lull_tui.controls import Controls
from lull_tui.editor.editor import Editor
from lull_tui.editor.saved import Draft, PromptHistory
from lull_tui.look import first_look
from lull_tui.outbox import Outbox
from lull_tui.panels.input_area import InputArea
from lull_tui.transcript.palette import Palette, textual_theme
from lull_tui.widgets.above_editor import AboveEditor
from lull_tui.widgets.footer import Footer, FooterInfo

if TYPE_CHECKING:
    from lull_extensions.session import Session
    from lull_extensions.ui import Dialogs
    from lull_runtime.events import Level
    from lull_tui.link import Link
    from lull_tui.transcript.widget import Transcript

_TURNS = 8


@dataclass(frozen=True)
class Start:
    connect: "Callable[[Dialogs], Awaitable[Session]]"
    paths: Paths
    cwd: Path
    theme: str | None = None
    pick_session: bool = False
    first_input: "Callable[[Session], Awaitable[None]] | None" = None


class MainScreen(Screen[None], inherit_bindings=False):
    DEFAULT_CSS = "MainScreen { overflow: hidden; align-vertical: bottom; }"


class LullApp(App[int], inherit_bindings=False):
    TITLE = "lull"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, start: Start) -> None:
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.start = start
        self.editor = Editor(start.cwd, PromptHistory(start.paths.data))
        self.dock = InputArea(self.editor)
        self.tray = AboveEditor()
        self.footer = Footer(FooterInfo(place=[(short_path(start.cwd), "muted")]))
        self.outbox = Outbox(self.editor, Draft(start.paths.data, start.cwd), lambda text: self.tell(text, "warning"))
        self.controls = Controls(self)
        self.transcript: Transcript | None = None
        self.link: Link | None = None
        self.failure: BaseException | None = None
        self.farewell = ""
        self.watched: bool | None = None  # whether the terminal has the user's attention, if it has said
        self._jobs: set[asyncio.Task[object]] = set()
        self._untold: list[tuple[str, Level]] = []
        theme, self.dock.keys = first_look(start.paths, start.theme)
        self.wear(theme)
        self.tray.is_hidden = lambda: self.dock.panel
        self.dock.on_panels = self._panels_changed
        self.outbox.recover()

    def get_default_screen(self) -> Screen[None]:
        return MainScreen(id="_default")

    def compose(self) -> ComposeResult:
        yield from (self.tray, self.dock, self.footer)

    def on_mount(self) -> None:
        for rows in self.tray, self.dock, self.footer:
            rows.update()

    def on_ready(self) -> None:
        self.call_after_refresh(lambda: self.spawn(self._begin(), vital=True))

    def on_resize(self, event: events.Resize) -> None:
        for rows in self.tray, self.dock, self.footer:
            rows.redraw()

    def on_text_selected(self) -> None:
        self.controls.copy_selection()

    def on_transcript_changed(self) -> None:
        self.dock.redraw()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.AppFocus | events.AppBlur):
            self.watched = isinstance(event, events.AppFocus)  # Textual would restyle the whole screen
        elif isinstance(event, events.Key | events.Paste) and not event.is_forwarded and self.controls.take(event):
            # A dialog that this key opens takes a few turns of the loop to come up, and the keys behind it are its own.
            if isinstance(event, events.Key) and not event.is_printable and self.message_queue_size:
                for _ in range(_TURNS):
                    await asyncio.sleep(0)
        else:
            await super().on_event(event)

    def wear(self, theme: Theme) -> None:
        self.look = theme = load_theme("terminal") if self.no_color else theme
        self.register_theme(textual := textual_theme(theme))
        if self.theme == textual.name:  # its file may have changed
            self.mutate_reactive(App.theme)
        self.theme = textual.name
        palette = Palette(theme, color=not self.no_color)
        for rows in self.tray, self.dock, self.footer:
            rows.set_palette(palette)
        if self.transcript:
            self.transcript.set_theme(theme)

    def tell(self, text: str, level: "Level" = "info") -> None:
        """Add a notice to the transcript."""
        if self.transcript is None or not self.link or not self.link.shown:
            self._untold.append((text, level))
            self.footer.flash(text)
        else:
            from lull_runtime.events import Notification

            self.transcript.apply(Notification(text, level))

    def tell_untold(self) -> None:
        untold, self._untold = self._untold, []
        for text, level in untold:
            self.tell(text, level)

    def report_stray(self, take: Callable[[], str]) -> None:
        def report() -> None:
            if text := take().strip():
                self.tell(f"A program wrote to the terminal: {text}", "warning")

        self.set_timer(0.5, report)

    def write_terminal(self, sequence: str) -> None:
        if self._driver and self.is_running:
            self._driver.write(sequence)

    def spawn(self, work: Coroutine[Any, Any, object], *, vital: bool = False) -> None:
        """Run `work` without holding up keys. If it fails the user is told, or, if it is `vital`, the app ends."""

        def ended(job: asyncio.Task[object]) -> None:
            self._jobs.discard(job)
            if not job.cancelled() and (error := job.exception()):
                if vital:
                    self.failure = error
                    self.exit()
                else:
                    self.report(error)

        with self._context():
            self._jobs.add(job := asyncio.create_task(work))
        job.add_done_callback(ended)

    def report(self, error: BaseException) -> None:
        if not isinstance(error, LullError | OSError):
            import logging

            logging.getLogger("lull").error("unexpected error in the terminal app", exc_info=error)
            error = LullError(f"unexpected {type(error).__name__}: {error} (details are in {self.start.paths.logs})")
        self.tell(self.link.session.redact(str(error)) if self.link else str(error), "error")

    async def close_session(self) -> None:
        self.dock.close_all()
        for job in (jobs := list(self._jobs)):
            job.cancel()
        if jobs:
            await asyncio.wait(jobs, timeout=2)
        if self.link:
            await self.link.close()

    def _panels_changed(self) -> None:
        self.tray.redraw()
        if self.link:
            self.link.changed()

    def _handle_exception(self, error: Exception) -> None:
        if self.link and self.link.dialogs.absorb(error):
            return
        # Textual's own report lists local variables, and keys and prompts are among them.
        self.failure, self._exception = self.failure or error, self._exception or error
        self._exception_event.set()
        self._close_messages_no_wait()

    async def _begin(self) -> None:
        startup = await asyncio.to_thread(import_module, "lull_tui.startup")  # keys go on being echoed meanwhile
        await startup.start_session(self)

    @property
    def leaving(self) -> bool:
        return self._exit or not self.is_running
