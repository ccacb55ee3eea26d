"""Carries out what each key is bound to. The bindings themselves are in `keys`."""

import time
from typing import TYPE_CHECKING

from textual import events

from lull_tui.keys import MAIN
from lull_tui.terminal.driver import terminal_of
from lull_tui.view import View
from lull_tui.widgets.above_editor import QueuedItem
from lull_tui.widgets.rows import dotted

if TYPE_CHECKING:
    from lull_tui.connection import Connection

_DOUBLE_PRESS_SECONDS = 0.5
_SLASH_COMMANDS = ("model", "new", "resume", "tree", "fork")  # actions that run the command of the same name
# These work on the transcript while a question is open, too.
_READING_ACTIONS = (
    *("page_up", "page_down", "line_up", "line_down", "top", "bottom"),
    *("previous_prompt", "next_prompt", "toggle_tools", "toggle_thinking"),
)
_PROMPT_ACTIONS = ("history_search", "paste", "external_editor", "pending")


class KeyActions:
    """Offers each key to the open dialog, the app's own actions, the session and the editor, in that order.

    What only some keys need is imported when they are pressed, to keep the start quick.
    """

    def __init__(self, view: View) -> None:
        self.connection: Connection | None = None
        self._view = view
        self._first_press: str | None = None  # the last key's action, if a second press would mean something else
        self._first_press_at = 0.0

    def handle(self, event: events.Event) -> bool:
        """Act on a key or a paste. Returns `False` if it is meant for an extension's own screen."""
        view = self._view
        if view.shows_custom_screen:
            if self.connection and isinstance(event, events.Key):
                return self.connection.dialogs.screens.close_on(event)
            return False
        try:
            if isinstance(event, events.Paste):
                view.input_area.paste(event.text)
            elif isinstance(event, events.Key):
                self._handle_key(event)
        except Exception as error:
            view.notices.report(error)
        view.input_area.redraw()
        view.outbox.save_soon()
        return True

    def copy_selection(self) -> bool:
        """Copy the selected text. Returns whether there was any."""
        text = self._view.app.screen.get_selected_text()
        if not text:
            return False
        from lull_tui.copying import copy_text

        copy_text(self._view, text, "the selection")
        return True

    def _handle_key(self, event: events.Key) -> None:
        view = self._view
        action = view.keys.action(event.key, *MAIN)
        previous = self._first_press
        self._first_press = None
        if previous == "clear" and action != "clear":
            view.footer.flash("")  # "again to quit" no longer holds
        if action == "suspend":
            terminal_of(view.app).suspend()
            return
        if action == "next_mode" and self.connection:  # over a dialog too, whose question it may settle
            if not self.connection.shortcuts.run(event.key):
                view.jobs.spawn(self.connection.session.submit("/permissions next"))
            return
        panel = view.input_area.panel
        is_for_reading = action in _READING_ACTIONS and panel is not None and panel.leaves_to_transcript(event.key)
        if action and is_for_reading and self._transcript_action(action):
            return
        if view.input_area.panel_key(event) or view.editor.intercept_key(event, view.keys):
            return
        if self._extension_key(event, action):
            return
        if action and self._prompt_action(action, repeated=action == previous):
            return
        if action and self._transcript_action(action):
            return
        if not self._session_key(event.key, action):
            view.editor.key(event, view.keys)

    def _extension_key(self, event: events.Key, action: str | None) -> bool:
        """Offer the key to extensions, unless it is the way to quit or to stop work."""
        if self.connection is None or action == "clear":
            return False
        session = self.connection.session
        if action == "interrupt" and session.activities():
            return False
        key = event.character if event.is_printable and event.character else event.key
        used = session.offer_key(key, self._view.editor.buffer)
        if used:
            self._view.editor.completion.close()
        return used

    def _prompt_action(self, action: str, *, repeated: bool) -> bool:
        view = self._view
        if action in ("submit", "follow_up"):
            self._submit(follow_up=action == "follow_up")
        elif action == "interrupt":
            quickly = time.monotonic() - self._first_press_at < _DOUBLE_PRESS_SECONDS
            self._interrupt(again=repeated and quickly)
        elif action == "clear":
            self._clear(again=repeated and bool(view.footer.flashing))
        elif action == "exit" and not view.editor.buffer.text:
            view.app.exit(0)
        elif action == "dequeue":
            if not self._take_back():
                view.footer.flash("Nothing of yours is queued")
        elif action in _PROMPT_ACTIONS:
            from lull_tui import prompt_actions

            view.jobs.spawn(prompt_actions.run(action, view))
        else:
            return False
        return True

    def _transcript_action(self, action: str) -> bool:
        view = self._view
        transcript = view.transcript
        if transcript is None:
            return False
        match action:
            case "page_up":
                transcript.scroll_pages(-1)
            case "page_down":
                transcript.scroll_pages(1)
            case "line_up":
                transcript.scroll_lines(-1)
            case "line_down":
                transcript.scroll_lines(1)
            case "top":
                transcript.go_top()
            case "bottom":
                transcript.go_bottom()
            case "previous_prompt":
                transcript.previous_prompt()
            case "next_prompt":
                transcript.next_prompt()
            case "toggle_tools":
                expanded = transcript.toggle_tools()
                view.footer.flash("Tool output expanded" if expanded else "Tool output collapsed")
            case "toggle_thinking":
                expanded = transcript.toggle_thinking()
                view.footer.flash("Thinking expanded" if expanded else "Thinking collapsed")
            case "copy":
                from lull_tui.copying import copy_last_answer

                if not self.copy_selection():
                    copy_last_answer(view)
            case "search":
                from lull_tui.panels.find import FindBar

                view.jobs.spawn(view.ask(FindBar(transcript)))
            case _:
                return False
        return True

    def _session_key(self, key: str, action: str | None) -> bool:
        if self.connection is None:
            return False
        view = self._view
        session = self.connection.session
        if action is None:
            return self.connection.shortcuts.run(key)
        if action in _SLASH_COMMANDS:
            view.jobs.spawn(session.submit(f"/{action}"))
        elif action in ("next_model", "previous_model"):
            from lull_tui.commands.models import cycle_model

            step = 1 if action == "next_model" else -1
            view.jobs.spawn(cycle_model(view, session, step))
        elif action == "next_thinking":
            from lull_tui.commands.models import cycle_thinking

            cycle_thinking(view, session)
        elif action == "background" and not view.editor.buffer.text and session.is_running:
            view.jobs.spawn(session.submit("/background move"))
        elif action == "card":
            from lull_tui.commands.extensions import answer_card

            view.jobs.spawn(answer_card(view, session))
        else:
            return False
        return True

    def _submit(self, *, follow_up: bool) -> None:
        view = self._view
        if not view.editor.buffer.value.strip():
            return
        outgoing = view.outbox.take_from_editor(follow_up=follow_up)
        if view.transcript:
            view.transcript.go_bottom()
        if self.connection and self.connection.ready:
            view.jobs.spawn(self.connection.sender.send(outgoing))
            return
        self._list_unsent()
        if view.welcome_dialog and view.welcome_dialog is view.input_area.panel:
            if outgoing.text.startswith("/"):  # such as /quit, which must not have to wait for a model
                view.welcome_dialog.finish(None)
            else:
                view.footer.flash("That is sent once there is a model")

    def _list_unsent(self) -> None:
        """List, above the editor, what was submitted before the session was ready."""
        view = self._view
        view.above_editor.waiting = [
            QueuedItem("starting", early.text, "", self._take_back) for early in view.outbox.unsent
        ]
        view.above_editor.redraw()

    def _take_back(self) -> bool:
        """Move the user's waiting messages to the editor. Returns whether any were moved."""
        if self.connection and self.connection.ready:
            return self.connection.sender.take_back_queued()
        outbox = self._view.outbox
        if not outbox.unsent:
            return False
        outbox.return_to_editor(*outbox.unsent)
        self._list_unsent()
        return True

    def _interrupt(self, *, again: bool) -> None:
        view = self._view
        took_back = self._take_back()
        stopped = self.connection is not None and self.connection.interrupt()
        if took_back or stopped:
            return
        if view.app.screen.selections:
            view.app.screen.clear_selection()
        elif again and self.connection and not view.editor.buffer.text:
            view.jobs.spawn(self.connection.session.submit("/tree"))
        else:
            self._first_press = "interrupt"
            self._first_press_at = time.monotonic()

    def _clear(self, *, again: bool) -> None:
        view = self._view
        if again:
            view.app.exit(0)
        elif self.copy_selection():
            view.app.screen.clear_selection()
        else:
            cleared = view.editor.take()
            undo = view.keys.hint("undo", "to undo") if cleared else ""
            view.footer.flash(dotted(undo, view.keys.hint("clear", "again to quit")))
            self._first_press = "clear"
