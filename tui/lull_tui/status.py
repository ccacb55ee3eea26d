"""Shows the session's state in the footer, above the editor, in its placeholder and in the window's title."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lull_extensions.session import Session
from lull_runtime.agent.activity import Activity
from lull_tui.above_editor_content import extension_rows, waiting_items
from lull_tui.extension_content import is_bundled, slot_rows, slot_text, styled_line, widget_rows
from lull_tui.footer_content import activity_words, footer_facts
from lull_tui.jobs import DelayedCall
from lull_tui.sender import own_messages
from lull_tui.terminal.alerts import Alerts
from lull_tui.view import View
from lull_tui.widgets.rows import Row, dotted, fit

REPAINT_SECONDS = 0.08  # most states last less than this, and showing them would only flicker
_WIDEST_INDICATOR = 20


class StatusDisplay:
    """Paints the session's state. It only reads the session, and never changes it."""

    def __init__(
        self,
        view: View,
        session: Session,
        alerts: Alerts,
        has_started: Callable[[], bool],
        is_ready: Callable[[], bool],
    ) -> None:
        self._view = view
        self._session = session
        self._alerts = alerts
        self._has_started = has_started
        self._is_ready = is_ready
        self._delayed_repaint = DelayedCall(REPAINT_SECONDS, self.repaint, view.notices.report)
        view.above_editor.extension_rows = lambda width: extension_rows(session, view.keys, width)
        view.header.extension_rows = self._unless_asking(partial(slot_rows, session, "header"))
        view.footer.widget_rows = self._unless_asking(partial(widget_rows, session, "below"))
        view.footer.replacement_rows = self._unless_asking(partial(slot_rows, session, "footer"))

    def repaint_soon(self) -> None:
        """Repaint in a moment, once for all the changes until then."""
        self._delayed_repaint.request()

    def stop(self) -> None:
        """Drop a repaint that is due."""
        self._delayed_repaint.cancel()

    def repaint(self) -> None:
        """Repaint now."""
        self._delayed_repaint.cancel()
        if self._view.is_closing:
            return
        activity = self._activity()
        asking = self._view.input_area.panel is not None or self._view.shows_custom_screen
        self._paint_footer(activity, asking=asking)
        self._paint_title(busy=bool(activity), asking=asking)
        self._paint_placeholder(asking=asking)
        self._paint_highlights()
        self._paint_above_editor()
        self._view.header.redraw()
        self._view.footer.redraw()

    def _unless_asking(self, draw: Callable[[int], list[Row]]) -> Callable[[int], list[Row]]:
        """Return a `draw` that gives no rows while a dialog needs the room."""
        return lambda width: [] if self._view.input_area.panel else draw(width)

    def _activity(self) -> str:
        """Return the most specific thing that the session is busy with, or nothing if it is at rest."""
        dialog_is_open = self._view.input_area.panel is not None
        for activity in self._session.activities():
            if activity.kind == "extension_code" and is_bundled(self._session, activity.extension):
                continue  # the name of a handler means nothing to the user; the work that it is part of comes next
            if activity.kind in ("request", "tools"):
                return slot_text(self._session, "working_message") or activity_words(self._session, activity)
            # A command that only waits for its dialog is no work.
            if not (dialog_is_open and activity.kind == "command"):
                return activity.text
        return ""

    def _paint_footer(self, activity: str, *, asking: bool) -> None:
        way_out = "" if asking else self._view.keys.hint("interrupt", "to stop")
        facts = footer_facts(self._session, activity, way_out)
        if not self._has_started():
            facts = replace(facts, model=())  # it is not chosen yet
        indicator = self._session.slot("working_indicator")
        if indicator:
            _, mark = indicator
            facts = replace(facts, indicator=fit(styled_line(mark, "accent"), _WIDEST_INDICATOR))
        message = self._session.slot("working_message")
        if message:
            _, text = message
            if str(text) == activity:  # else a retry or the like is being named
                facts = replace(facts, styled_waiting=styled_line(text, ""))
        self._view.footer.show(facts)

    def _paint_title(self, *, busy: bool, asking: bool) -> None:
        session = self._session
        self._alerts.notify_after = session.settings.notify_after
        title = slot_text(session, "title") or f"lull · {session.name or session.cwd.name}"
        self._alerts.set_title(title, busy=busy, asking=busy and asking)

    def _paint_placeholder(self, *, asking: bool) -> None:
        view = self._view
        placeholder = ""
        if self._session.is_running:
            placeholder = dotted(view.keys.hint("submit", "to steer"), view.keys.hint("follow_up", "to queue"))
            if not asking and self._can_move_command():  # a command that waits for approval has not started
                placeholder = dotted(placeholder, view.keys.hint("background", "to background"))
        if view.editor.field.placeholder != placeholder:
            view.editor.field.placeholder = placeholder
            view.input_area.redraw()

    def _can_move_command(self) -> bool:
        if Activity("tools", "bash") not in self._session.activities():
            return False
        return any(command.name == "background" for command in self._session.commands())

    def _paint_highlights(self) -> None:
        _, highlights = self._session.slot("editor_highlights") or ("", {})
        field = self._view.editor.field
        if field.highlights != highlights:
            field.highlights = highlights
            self._view.input_area.redraw()

    def _paint_above_editor(self) -> None:
        view = self._view
        if self._is_ready():  # until then the outbox is listed there
            view.above_editor.waiting = waiting_items(self._session)
            edit = view.keys.hint("dequeue", "to edit") if own_messages(self._session) else ""
            view.above_editor.hint = dotted(edit, view.keys.hint("pending", "to cancel"))
        view.above_editor.redraw()
