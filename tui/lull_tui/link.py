"""Joins the app to a session: sends it what the user typed, and shows what it does."""

import asyncio
import gc
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from rich.text import Text

from lull_extensions.commands import parse
from lull_extensions.session import Session
from lull_runtime import events
from lull_runtime.errors import LullError
from lull_runtime.system import units as figures
from lull_runtime.system.safe_text import clean
from lull_themes import load_theme
from lull_tui import commands, status
from lull_tui.dialogs import TerminalDialogs
from lull_tui.editor import outside
from lull_tui.keys import MAIN, Keymap, parse_key
from lull_tui.outbox import Outgoing
from lull_tui.panels.panel import Panel
from lull_tui.terminal.alerts import Alerts
from lull_tui.transcript import inline
from lull_tui.transcript.widget import Transcript

if TYPE_CHECKING:
    from lull_tui.app import LullApp

T = TypeVar("T")
_REFRESH_AFTER = 0.03  # most states last less than this, and showing them would only flicker


class Link:
    def __init__(self, app: "LullApp", transcript: Transcript, session: Session, dialogs: TerminalDialogs) -> None:
        self.app, self.transcript, self.session, self.dialogs = app, transcript, session, dialogs
        self.alerts = Alerts(app.write_terminal, lambda: app.watched)
        self.shown = False  # the branch is on screen
        self.ready = False  # what the user sends goes straight to the session
        self._early: list[events.Notice] = []
        self._refresh: asyncio.TimerHandle | None = None
        self._in_order = asyncio.Lock()
        self._theme: str | None = None
        self._clashes: set[str] = set()

    def attach(self) -> None:
        app, session = self.app, self.session
        commands.register(self)
        self._stop = [session.listen(self._heard), session.watch(self.changed)]
        app.app_resume_signal.subscribe(app, lambda _: self.alerts.write_title())
        self.transcript.renderer = session.render
        app.editor.completion.commands = lambda: {one.name: one.description for one in session.commands()}
        app.editor.completion.cwd = session.cwd
        app.editor.completion.arguments = session.completions
        app.tray.extension_rows = lambda width: status.exhibits(session, app.dock.keys, width)

    async def close(self) -> None:
        app, session = self.app, self.session
        for stop in self._stop:
            stop()
        if self._refresh:
            self._refresh.cancel()
        app.outbox.save()
        app.outbox.redact = None  # the redactors are about to be unloaded
        last_words: list[events.Notice] = []
        session.listen(last_words.append)
        await session.close()
        lines = [self.transcript.last_answer() or ""]
        lines += [one.text for one in last_words if isinstance(one, events.Notification) and one.level != "info"]
        lines += [f"{one.extension}: {one.error}" for one in last_words if isinstance(one, events.ExtensionError)]
        lines += [f"To resume: lull --session {session.id}"] if session.is_saved else []
        app.farewell = "".join(f"{clean(line).strip()}\n\n" for line in lines if line)[:-1]

    async def ask(self, panel: Panel[T]) -> T | None:
        return await self.app.dock.ask(panel)

    async def run(self, command: str) -> None:
        await self.session.submit(command)

    async def send(self, outgoing: Outgoing) -> None:
        app, session, text = self.app, self.session, outgoing.text
        named = parse(text)
        try:
            async with self._in_order:
                if text.startswith("!") or (named and any(one.name == named[0] for one in session.commands())):
                    images = []
                    app.outbox.sent(outgoing)  # it may run for long, and must not come back after a crash
                else:
                    paths = outside.named_images(text, session.cwd)
                    images = await asyncio.to_thread(outside.load_images, paths, session.cwd) if paths else []
            with suppress(LullError):  # a full disk is reported by the session and the draft
                app.editor.history.store(session.redact(text))
            deliver_as: events.DeliverAs = "follow_up" if outgoing.follow_up else "steer"
            key = app.outbox.address(outgoing, session.path)
            await session.submit(text, images=images, deliver_as=deliver_as, key=key)
        except Exception:
            app.outbox.give_back(outgoing)
            raise
        app.outbox.sent(outgoing)

    def warm_up(self) -> None:
        """Use the time in which a prompt is being written."""

        def set_aside() -> None:
            # The messages of a long session stay, and a collection that went through them all would stall the keys.
            gc.collect()
            gc.freeze()

        async def work() -> None:
            await self.session.warm_up(set_aside)
            await asyncio.to_thread(inline.warm_up)

        self.app.spawn(work())

    def take_back(self, *, only_parked: bool = False) -> bool:
        """Move the user's pending messages to the editor. They leave the inbox only once the draft is on disk."""
        app, session = self.app, self.session
        own = [one for one in session.pending_messages() if one.route is None and (one.parked or not only_parked)]
        if not own or (only_parked and app.outbox.failing):
            return False
        texts = [outside.with_images(one.text, one.images, session.cwd, session.paths.data) for one in own]
        text, before = "\n\n".join(texts), app.editor.buffer.value
        # After a crash at this very point, the draft holds them all, and a reopened session the last of them.
        if not (only_parked and f"\n\n{text}\n\n" in f"\n\n{before}\n\n"):
            app.editor.restore(text)
        if not app.outbox.save():
            app.editor.recall(before)
            return False
        for message in own:
            session.cancel_message(message.key, "returned")
        return True

    def interrupt(self) -> bool:
        """Whether there was anything to stop."""
        busy = bool(self.session.status()) or not self.shown
        if busy:
            self.session.abort()
        return busy

    def key(self, key: str, action: str | None) -> bool:
        """Whether the key is one of the session's."""
        if action in ("next_model", "previous_model"):
            self.app.spawn(commands.load("models").cycle_model(self, 1 if action == "next_model" else -1))
        elif action == "next_thinking":
            commands.load("models").cycle_thinking(self)
        elif action == "card":
            self.app.spawn(commands.load("extensions").answer_card(self))
        elif action is None and len(key) > 1 and (shortcut := self.shortcuts().get(key)):
            self.app.spawn(self.session.run_shortcut(shortcut))
        else:
            return False
        return True

    def shortcuts(self) -> dict[str, str]:
        """Extensions' keys by the name under which they arrive. One that cannot work is reported, once."""
        usable = {}
        for spelling, command in self.session.shortcuts().items():
            try:
                if action := self.app.dock.keys.action(key := parse_key(spelling), *MAIN):
                    raise ValueError(f"the key is taken by {action}; to free it, change keys.{action} in the settings")
                usable[key] = spelling
            except ValueError as error:
                if spelling not in self._clashes:
                    self._clashes.add(spelling)
                    self.app.tell(f"The shortcut {spelling} of {command.extension} is off: {error}", "warning")
        return usable

    def changed(self) -> None:
        self._refresh = self._refresh or asyncio.get_running_loop().call_later(_REFRESH_AFTER, self._refresh_now)

    def _refresh_now(self) -> None:
        try:
            self.refresh()
        except Exception as error:
            self.app.report(error)

    def refresh(self) -> None:
        if self._refresh:
            self._refresh.cancel()
        self._refresh = None
        app, session, keys = self.app, self.session, self.app.dock.keys
        if app.leaving:
            return
        # A command that only waits for its picker is no work.
        reasons = [why for why in session.status() if not (app.dock.panel and why.startswith("the command /"))]
        asking = app.dock.panel is not None or len(app.screen_stack) > 1
        facts = status.facts(session, keys, reasons, asking=asking)
        app.footer.show(facts if self.shown else replace(facts, model=()))  # until then the model is not yet chosen
        self.alerts.after = session.settings.notify_after
        self.alerts.show(session.name or session.cwd.name, busy=bool(reasons), asking=asking and bool(reasons))
        steering = " · ".join(filter(None, [keys.hint("submit", "to steer"), keys.hint("follow_up", "to queue")]))
        if app.editor.field.placeholder != (placeholder := steering * session.is_running):
            app.editor.field.placeholder = placeholder
            app.dock.redraw()
        if self.ready:
            self.take_back(only_parked=True)
            self.shortcuts()
            app.tray.waiting = status.waiting(session)
            own = any(message.route is None for message in session.pending_messages())
            app.tray.hint = " · ".join(
                filter(None, [keys.hint("dequeue", "to edit") * own, keys.hint("pending", "to cancel")])
            )
        app.tray.redraw()

    def apply_settings(self, *, reread: bool = False) -> None:
        app, settings = self.app, self.session.settings
        app.dock.keys = Keymap(settings.keys) if settings.keys else Keymap.default()
        for problem in app.dock.keys.errors:
            app.tell(problem, "warning")
        changed, self._theme = self._theme not in (None, settings.theme), settings.theme
        try:
            name = settings.theme if changed or not (app.start.theme or reread) else app.look.name
            if (theme := load_theme(name, self.session.paths.themes)) != app.look:
                app.wear(theme)
        except LullError as error:
            app.tell(str(error), "warning")

    def _heard(self, event: events.Notice) -> None:
        if isinstance(event, events.SessionStart | events.SessionTree):
            self._show_branch(event)
        elif self.shown:
            self.transcript.apply(event)
        else:
            self._early.append(event)
            if isinstance(event, events.Notification):
                self.app.footer.flash(event.text)
        if isinstance(event, events.AgentStart):
            self.alerts.began()
        elif isinstance(event, events.AgentSettled):
            self.alerts.settled(event.outcome)

    def _show_branch(self, event: events.SessionStart | events.SessionTree) -> None:
        reason = event.reason if isinstance(event, events.SessionStart) else "tree"
        if reason != "reload":
            self.transcript.load(branch := self.session.branch())
            if not any(entry.type == "message" for entry in branch):
                self.transcript.add(self._greeting())
        if reason not in ("startup", "reload", "tree"):
            gc.unfreeze()  # or the session that was left could never be collected
        if self.ready and self.session.model:
            self.warm_up()
        self.shown, early, self._early = True, self._early, []
        for notice in early:
            self.transcript.apply(notice)
        self.app.tell_untold()
        if reason in ("startup", "reload"):
            self.apply_settings(reread=reason == "reload")

    def _greeting(self) -> Text:
        cwd, expand = self.session.cwd, self.app.dock.keys.hint("toggle_tools", "expands output")
        lines = ["/ commands · @ files · ! shell", " · ".join(filter(None, [expand, "/hotkeys for more"]))]
        if paths := self.session.instruction_files:
            names = (
                str(path.relative_to(cwd)) if path.is_relative_to(cwd) else figures.short_path(path) for path in paths
            )
            lines.append(clean(f"Following {', '.join(names)}"))
        return Text.assemble(("Lull\n", "bold"), ("\n".join(lines), "dim"))
