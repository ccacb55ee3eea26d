"""Decides what each key does."""

import time
from typing import TYPE_CHECKING

from textual import events

from lull_runtime.errors import LullError
from lull_tui.keys import MAIN
from lull_tui.terminal.driver import TtyDriver
from lull_tui.widgets.above_editor import QueuedItem
from lull_tui.widgets.rows import one_line

if TYPE_CHECKING:
    from lull_tui.app import LullApp
    from lull_tui.panels.panel import Panel
    from lull_tui.transcript.widget import Transcript

_DOUBLE_PRESS_SECONDS = 0.5
_COMMANDS = ("model", "new", "resume", "tree", "fork")
_OSC_52_BYTES = 74_000  # terminals cut or refuse more


class Controls:
    def __init__(self, app: "LullApp") -> None:
        self._app = app
        self.welcome: Panel[int] | None = None  # the first-run question
        self._previous: tuple[str | None, float] = (None, 0.0)  # the last action, and when

    def take(self, event: events.Key | events.Paste) -> bool:
        """Whether the event was ours, and not for a screen of an extension's."""
        app = self._app
        if len(app.screen_stack) > 1:
            return isinstance(event, events.Key) and app.link is not None and app.link.dialogs.screen_key(event)
        try:
            if isinstance(event, events.Paste):
                app.dock.paste(event.text)
            else:
                self._key(event)
        except Exception as error:
            app.report(error)
        app.dock.redraw()
        app.outbox.changed()
        return True

    def _key(self, event: events.Key) -> None:
        app, keys, editor = self._app, self._app.dock.keys, self._app.editor
        action = keys.action(event.key, *MAIN)
        (previous, when), self._previous = self._previous, (None, 0.0)
        if previous == "clear" != action:
            app.footer.flash("")
        if action == "suspend":
            self.terminal.suspend()
        elif app.dock.panel_key(event) or editor.own_key(event, keys):
            pass
        elif action in ("submit", "follow_up"):
            self._submit(follow_up=action == "follow_up")
        elif action == "interrupt":
            self._interrupt(again=previous == action and time.monotonic() - when < _DOUBLE_PRESS_SECONDS)
        elif action == "clear":
            self._clear(again=previous == action and bool(app.footer.flashing))
        elif action == "exit" and not editor.buffer.text:
            app.exit(0)
        elif action in ("history_search", "paste", "external_editor", "pending"):
            app.spawn(getattr(self, f"_{action}")())
        elif action == "dequeue":
            if not self._take_back():
                app.footer.flash("Nothing of yours is queued")
        elif action and app.transcript and self._transcript_action(action, app.transcript):
            pass
        elif action in _COMMANDS and app.link:
            app.spawn(app.link.run(f"/{action}"))
        elif not (app.link and app.link.key(event.key, action)):
            editor.key(event, keys)

    @property
    def terminal(self) -> TtyDriver:
        if not isinstance(driver := self._app._driver, TtyDriver):
            raise LullError("this needs a real terminal")
        return driver

    def _submit(self, *, follow_up: bool) -> None:
        app = self._app
        if app.editor.buffer.value.strip():
            outgoing = app.outbox.take(follow_up=follow_up)
            if app.transcript:
                app.transcript.go_bottom()
            if app.link and app.link.ready:
                app.spawn(app.link.send(outgoing))
            else:
                self.show_unsent()
                if (welcome := self.welcome) is app.dock.panel and welcome is not None:
                    if outgoing.text.startswith("/"):  # such as /quit, which must not have to wait for a model
                        welcome.finish(None)
                    else:
                        app.footer.flash("That is sent once there is a model")

    def show_unsent(self) -> None:
        """List what was sent before the session was ready."""
        app = self._app
        app.tray.waiting = [QueuedItem("starting", early.text, "", self._take_back) for early in app.outbox.unsent]
        app.tray.redraw()

    def _take_back(self) -> bool:
        app = self._app
        if app.link and app.link.ready:
            return app.link.take_back()
        if early := list(app.outbox.unsent):
            app.outbox.give_back(*early)
            self.show_unsent()
        return bool(early)

    def _interrupt(self, *, again: bool) -> None:
        app = self._app
        returned = self._take_back()
        if (app.link and app.link.interrupt()) or returned:
            return
        if app.screen.selections:
            app.screen.clear_selection()
        elif again and app.link and not app.editor.buffer.text:
            app.spawn(app.link.run("/tree"))
        else:
            self._previous = ("interrupt", time.monotonic())

    def _clear(self, *, again: bool) -> None:
        app, hint = self._app, self._app.dock.keys.hint
        if again:
            app.exit(0)
        elif self.copy_selection():
            app.screen.clear_selection()
        else:
            undo = hint("undo", "to undo") if app.editor.take() else ""
            app.footer.flash(" · ".join(filter(None, [undo, hint("clear", "again to quit")])))
            self._previous = ("clear", time.monotonic())

    def _transcript_action(self, action: str, transcript: "Transcript") -> bool:
        match action:
            case "page_up" | "page_down":
                transcript.scroll_pages(1 if action == "page_down" else -1)
            case "line_up" | "line_down":
                transcript.scroll_lines(1 if action == "line_down" else -1)
            case "top":
                transcript.go_top()
            case "bottom":
                transcript.go_bottom()
            case "previous_prompt":
                transcript.previous_prompt()
            case "next_prompt":
                transcript.next_prompt()
            case "toggle_tools":
                self._app.footer.flash(f"Tool output {'expanded' if transcript.toggle_tools() else 'collapsed'}")
            case "toggle_thinking":
                self._app.footer.flash(f"Thinking {'expanded' if transcript.toggle_thinking() else 'collapsed'}")
            case "copy":
                if not self.copy_selection():
                    self.copy_answer()
            case "search":
                from lull_tui.panels.find import FindBar

                self._app.spawn(self._app.dock.ask(FindBar(transcript)))
            case _:
                return False
        return True

    def copy_selection(self) -> bool:
        if text := self._app.screen.get_selected_text():
            self.copy(text, "the selection")
        return bool(text)

    def copy_answer(self) -> None:
        if answer := self._app.transcript and self._app.transcript.last_answer():
            self.copy(answer, "the last answer")
        else:
            self._app.footer.flash("There is no answer to copy yet")

    def copy(self, text: str, what: str) -> None:
        from lull_runtime.system.safe_text import clean
        from lull_tui.terminal import clipboard

        async def copy(text: str) -> None:
            if fits := len(text.encode()) <= _OSC_52_BYTES:
                self._app.copy_to_clipboard(text)
            if await clipboard.copy(text):
                self._app.footer.flash(f"Copied {what}")
            elif fits:  # a terminal never says whether it did
                self._app.footer.flash(f"Asked the terminal to copy {what}")
            else:
                raise LullError(
                    "not copied: it is too long for the terminal, and no clipboard program took it; use /export"
                )

        self._app.spawn(copy(clean(text)))

    async def _paste(self) -> None:
        from lull_tui.editor.outside import keep_image
        from lull_tui.terminal import clipboard

        app, pasted = self._app, await clipboard.paste()
        if isinstance(pasted, bytes):
            buffer = app.editor.buffer
            chip = buffer.collapsed(keep_image(pasted, app.start.paths.data), "image")
            gap = "" if buffer.text[buffer.cursor - 1 : buffer.cursor].strip() == "" else " "
            buffer.replace(buffer.cursor, buffer.cursor, f"{gap}{chip} ")
        elif pasted:
            app.dock.paste(pasted)
        else:
            app.footer.flash("The clipboard is empty or out of reach; name an image with @")
        app.dock.redraw()
        app.outbox.changed()

    async def _external_editor(self) -> None:
        from lull_tui.editor.outside import edit_text

        app, before = self._app, self._app.editor.buffer.value
        app.outbox.save()
        edited = await edit_text(before, self.terminal)
        if app.editor.buffer.value == before:
            app.editor.recall(edited)
        else:  # queued messages came back meanwhile
            app.editor.restore(edited)
        app.outbox.save()

    async def _history_search(self) -> None:
        from lull_tui.panels.picker import Picker

        app, prompts = self._app, self._app.editor.history.prompts
        empty = "Nothing matches." if prompts else "No prompts yet."
        if picked := await app.dock.ask(Picker("Earlier prompts", prompts, empty=empty, ranked=False)):
            app.editor.recall(prompts[picked.item])
            app.outbox.changed()

    async def _pending(self) -> None:
        from lull_tui.panels.picker import Picker

        app, waiting = self._app, list(self._app.tray.waiting)
        if not waiting:
            return app.footer.flash("Nothing is waiting")
        texts = [one_line(f"{one.kind} {one.owner} {one.text}") for one in waiting]
        picker = Picker("Waiting", texts, lambda at, width: waiting[at].row(width), actions={"confirm": "to cancel it"})
        if picked := await app.dock.ask(picker):
            app.footer.flash("Cancelled" if waiting[picked.item].cancel() else "It was no longer waiting")
        return None
