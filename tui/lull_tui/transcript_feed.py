"""Passes the session's events to the transcript, and loads it afresh when the branch changes."""

from dataclasses import replace

from rich.text import Text

from lull_extensions.session import Session
from lull_runtime import events, limits
from lull_runtime.system.safe_text import clean
from lull_runtime.system.units import short_path
from lull_tui.collector import spare_all
from lull_tui.extension_content import is_bundled
from lull_tui.transcript.widget import Transcript
from lull_tui.view import View
from lull_tui.widgets.rows import dotted


class TranscriptFeed:
    """Keeps the transcript in step with the session. Events from before its start wait until the branch is shown."""

    def __init__(self, view: View, session: Session, transcript: Transcript) -> None:
        self.shows_session = False
        """Whether the session has started and its branch is on screen."""
        self._view = view
        self._session = session
        self._transcript = transcript
        self._early_events: list[events.Notice] = []
        self._said_while_leaving: list[events.Notice] | None = None  # from a session's shutdown to the next start

    def show(self, event: events.Notice) -> None:
        """Show one event of the session."""
        if isinstance(event, events.SessionStart | events.SessionTree):
            is_reload = isinstance(event, events.SessionStart) and event.reason == "reload"
            if not is_reload:
                self._load_branch()
                for earlier in self._said_while_leaving or ():  # or they would vanish with the old branch, unread
                    self._transcript.apply(earlier)
            self._said_while_leaving = None
            if not self.shows_session:
                self._show_early_events()
        elif self.shows_session:
            self._transcript.apply(self._as_lulls_own(event))
            self._keep_if_leaving(event)
            if isinstance(event, events.SessionCompact):
                self._transcript.unload(self._session.branch())
        else:
            self._early_events.append(event)
            if isinstance(event, events.Notification):
                self._view.footer.flash(event.text)

    def _as_lulls_own(self, event: events.Notice) -> events.Notice:
        """To the user, a bundled extension is part of Lull, so its answers and errors are not worded as an add-on's."""
        session = self._session
        if isinstance(event, events.Notification) and event.command and is_bundled(session, event.extension):
            return replace(event, extension=None)
        if isinstance(event, events.ExtensionError) and event.during != "load" and is_bundled(session, event.extension):
            return events.Notification(event.error, "error", event.extension)
        return event

    def _keep_if_leaving(self, event: events.Notice) -> None:
        if isinstance(event, events.SessionShutdown):
            self._said_while_leaving = []
        elif self._said_while_leaving is not None and isinstance(event, events.Notification | events.ExtensionError):
            self._said_while_leaving.append(event)

    def _load_branch(self) -> None:
        branch = self._session.branch()
        has_messages = any(entry.type == "message" for entry in branch)
        self._transcript.load(branch, None if has_messages else self._greeting())
        if len(branch) > limits.MANY_MESSAGES:
            spare_all()  # or the next collection would go through each of the lists that were just made

    def _show_early_events(self) -> None:
        self.shows_session = True
        for event in self._early_events:
            self._transcript.apply(event)
        self._early_events.clear()
        self._view.notices.send_to(self._add_notice)

    def _add_notice(self, text: str, level: events.Level) -> None:
        self._transcript.apply(events.Notification(text, level))

    def _greeting(self) -> Text:
        """Return what an empty session shows: the first keys to know, and the instruction files in force."""
        expand = self._view.keys.hint("toggle_tools", "expands output")
        lines = ["/ commands · @ files · ! shell", dotted(expand, "/hotkeys for more")]
        names = [short_path(path, self._session.cwd) for path in self._session.instruction_files]
        if names:
            lines.append(clean(f"Following {', '.join(names)}"))
        return Text.assemble(("Lull\n", "bold"), ("\n".join(lines), "dim"))
