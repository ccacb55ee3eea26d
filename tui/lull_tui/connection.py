"""Joins the view to a session, from its creation to its close."""

import asyncio
import time

from lull_extensions.descriptors import UiItem
from lull_extensions.session import Session
from lull_runtime import events, limits
from lull_runtime.errors import LullError
from lull_runtime.system.safe_text import clean
from lull_themes import load_theme
from lull_tui.above_editor_content import visible_cards
from lull_tui.collector import collect_spared, spare_all
from lull_tui.commands.registry import register_commands
from lull_tui.dialogs import TerminalDialogs
from lull_tui.editor.completion import CommandSummary
from lull_tui.jobs import DelayedCall
from lull_tui.keys import Keymap
from lull_tui.own_command import own_command
from lull_tui.sender import Sender
from lull_tui.shortcuts import ExtensionShortcuts
from lull_tui.status import StatusDisplay
from lull_tui.terminal.alerts import Alerts
from lull_tui.transcript import inline
from lull_tui.transcript.widget import Transcript
from lull_tui.transcript_feed import TranscriptFeed
from lull_tui.view import View

_CHANGE_SECONDS = 0.03  # until a parked message is back in the editor, for one
_TIDY_SECONDS = 1.0  # after a run, when its last words are on screen and the user is reading them
_FIRST_FRAME_SECONDS = 0.04
_HANDS_OFF_SECONDS = 10.0


class Connection:
    """Creates the parts that need a session, and passes the session's events and changes to them."""

    def __init__(
        self,
        view: View,
        session: Session,
        transcript: Transcript,
        dialogs: TerminalDialogs,
        alerts: Alerts,
        *,
        theme_flag: str | None,
    ) -> None:
        self.session = session
        self.dialogs = dialogs
        self.sender = Sender(view, session)
        self.shortcuts = ExtensionShortcuts(view, session)
        self._feed = TranscriptFeed(view, session, transcript)
        self.status = StatusDisplay(view, session, alerts, lambda: self._feed.shows_session, lambda: self.ready)
        self.ready = False
        """Whether what the user submits goes straight to the session. Until then it waits in the outbox."""
        self._view = view
        self._transcript = transcript
        self._alerts = alerts
        self._theme_flag = theme_flag
        self._opened_cards: list[UiItem] = []
        self._theme_setting: str | None = None  # as last read
        self._extension_theme: object = None  # as last applied
        self._after_change = DelayedCall(_CHANGE_SECONDS, self._act_on_change, view.notices.report)
        self._after_run = DelayedCall(_TIDY_SECONDS, self._free_memory, view.notices.report)

        register_commands(view, session)
        transcript.renderer = session.render
        transcript.find_tool = session.tool
        view.notices.redact = session.redact
        view.input_area.on_panels = self._on_dialogs_changed
        completion = view.editor.completion
        completion.cwd = session.cwd
        completion.commands = self._command_summaries
        completion.arguments = session.completions
        completion.triggers = session.completion_triggers
        completion.trigger_words = session.trigger_completions
        self._unsubscribe = [session.listen(self._on_event), session.watch(self._on_change)]
        self.status.repaint_soon()

    def accept_input(self) -> None:
        """Send what waits in the outbox, and let later input go straight to the session."""
        self.ready = True
        unsent = list(self._view.outbox.unsent)
        for outgoing in unsent:
            self._view.jobs.spawn(self.sender.send(outgoing))
        self._on_change()
        if self.session.model and self.session.is_idle and not unsent:
            self._view.jobs.spawn(self._warm_up())

    def interrupt(self) -> bool:
        """Stop whatever the session is doing, its start included. Returns whether there was anything to stop."""
        if self._feed.shows_session and not self.session.activities():
            return False
        self.sender.take_back_commands()
        self.session.abort()
        return True

    async def close(self) -> str:
        """Save the draft and close the session. Returns the text to leave in the terminal."""
        for unsubscribe in self._unsubscribe:
            unsubscribe()
        self._after_change.cancel()
        self._after_run.cancel()
        self.status.stop()
        self._view.outbox.save()
        self._view.outbox.redact = None  # the redactors are about to be unloaded
        last_events: list[events.Notice] = []
        self.session.listen(last_events.append)
        await self.session.close()
        return self._farewell(last_events)

    def _farewell(self, last_events: list[events.Notice]) -> str:
        """Return the last answer, what went wrong while closing, and the command to resume."""
        paragraphs = [self._transcript.last_answer() or ""]
        for event in last_events:
            if isinstance(event, events.Notification) and event.level != "info":
                paragraphs.append(event.text)
            elif isinstance(event, events.ExtensionError):
                paragraphs.append(f"{event.extension}: {event.error}")
        if self.session.is_saved:
            paragraphs.append(f"To resume: {own_command()} --session {self.session.id}")
        return "\n".join(f"{clean(paragraph).strip()}\n" for paragraph in paragraphs if paragraph)

    def _command_summaries(self) -> dict[str, CommandSummary]:
        commands = self.session.commands()
        return {command.name: CommandSummary(command.description, command.argument_hint) for command in commands}

    def _on_change(self) -> None:
        self._after_change.request()  # first, so that a parked message is back in the editor before the repaint
        self.status.repaint_soon()

    def _act_on_change(self) -> None:
        if self.ready and not self._view.is_closing:
            self.sender.take_back_parked()
            self.shortcuts.report_unusable()
            if self.session.slot("theme") != self._extension_theme:
                self._extension_theme = self.session.slot("theme")
                self._apply_theme(reloading=False)

    def _on_dialogs_changed(self) -> None:
        self._view.above_editor.redraw()
        self.status.repaint_soon()

    def _on_event(self, event: events.Notice) -> None:
        self._feed.show(event)
        match event:
            case events.AgentStart():
                self._alerts.work_began()
            case events.AgentSettled():
                self._alerts.work_ended(event.outcome)
                self._open_new_cards()
                self._after_run.request()
            case events.SessionStart(reason="startup" | "reload"):
                self._apply_keys()
                self._apply_theme(reloading=event.reason == "reload")
        branch_changed = isinstance(event, events.SessionStart | events.SessionTree)
        if branch_changed and self.ready and self.session.model:
            self._view.jobs.spawn(self._warm_up())

    def _open_new_cards(self) -> None:
        """Open the dialog of each card that asks for that, once."""
        cards = [card for card in visible_cards(self.session) if card.opens and card.actions]
        for card in cards:
            if card not in self._opened_cards:
                from lull_tui.cards import ask_card

                self._view.jobs.spawn(ask_card(self._view, self.session, card, unasked=True))
        self._opened_cards = cards

    def _apply_keys(self) -> None:
        chosen = self.session.settings.keys
        self._view.input_area.keys = Keymap(chosen) if chosen else Keymap.default()
        for error in self._view.keys.errors:
            self._view.notices.warn(error)

    def _wanted_theme(self) -> str:
        chosen = self.session.slot("theme")
        if chosen is None:
            return self.session.settings.theme
        _, name = chosen
        return str(name)

    def _apply_theme(self, *, reloading: bool) -> None:
        """Load the theme's file afresh. A theme from the command line stays until the setting changes."""
        view = self._view
        setting = self._wanted_theme()
        setting_changed = self._theme_setting not in (None, setting)
        self._theme_setting = setting
        keep_current = (self._theme_flag or reloading) and not setting_changed
        name = view.theme.name if keep_current else setting
        try:
            theme = load_theme(name, *self.session.theme_folders)
        except LullError as error:
            view.notices.warn(str(error))
            return
        if theme != view.theme:
            view.apply_theme(theme)

    def _free_memory(self) -> None:
        if time.monotonic() - self._view.last_input_at > _HANDS_OFF_SECONDS:
            collect_spared()

    async def _warm_up(self) -> None:
        """Prepare the next request, and the drawing of its answer, while the user writes a prompt."""
        if self.session.leaf_id:
            await asyncio.sleep(_FIRST_FRAME_SECONDS)  # or the imports below would slow the drawing of the branch
        is_long = self.session.totals().requests > limits.MANY_MESSAGES
        await self.session.warm_up(spare_all if is_long else tuple)
        await asyncio.to_thread(inline.warm_up)
