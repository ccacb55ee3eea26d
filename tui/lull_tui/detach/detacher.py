"""The session's side of detaching: gives the terminal back, takes another, and closes a session that nobody needs."""

import asyncio
import os
import socket
import time
from contextlib import suppress

from lull_extensions.presence import Presence
from lull_extensions.session import Session
from lull_runtime.errors import LullError
from lull_tui.detach.launcher import Lender
from lull_tui.detach.listener import Listener, Visitor
from lull_tui.detach.messages import AttachRequest, Goodbye, say_goodbye
from lull_tui.jobs import Jobs
from lull_tui.notices import Notices
from lull_tui.own_command import own_command
from lull_tui.terminal.driver import terminal_of
from lull_tui.textual_adapter import QuietApp

_LISTEN_AFTER_SECONDS = 0.2  # so that the first prompt does not wait for the socket
_IDLE_CHECKS = 60  # in the time after which an idle session closes
_SHORT_ID_CHARS = 8


class Detacher:
    """Moves the app from terminal to terminal. The session and all that is on screen stay as they are."""

    def __init__(
        self, app: QuietApp, jobs: Jobs, notices: Notices, session: Session, lender: Lender, version: str
    ) -> None:
        self._app = app
        self._jobs = jobs
        self._notices = notices
        self._session = session
        self._lender = lender
        self._driver = terminal_of(app)
        self._presence = Presence(session, version)
        self._listener: Listener | None = None
        self._busy_at = time.monotonic()
        self._driver.keep_running_without_terminal = self._detach_after_hang_up
        self._driver.detach_in_place_of_suspend = self._detach_if_borrowed
        session.watch(self._note_work)
        jobs.spawn(self._listen_soon())

    @property
    def is_waiting_for_answer(self) -> bool:
        """Whether the session has a question open."""
        return self._presence.status == "waiting"

    @property
    def has_detached(self) -> bool:
        """Whether the session has left the terminal that started it."""
        return self._lender.has_left_launcher

    def detach(self, goodbye: Goodbye | None = None) -> None:
        """Give the terminal back and go on without one. Raises LullError if there would be no way to come back."""
        self._listen()
        self._presence.detached = True
        try:
            self._presence.update()
        except LullError:
            self._presence.detached = self._lender.has_left_launcher
            raise
        is_first_time = not self._lender.has_left_launcher
        self._give_terminal_back(goodbye or Goodbye(text=f"Detached. To come back: {self._attach_command}\n"))
        if is_first_time:
            self._jobs.spawn(self._close_when_idle())

    def switch_to(self, session_id: str) -> None:
        """Hand the terminal on to another running session. This one keeps running, unless it holds nothing."""
        goodbye = Goodbye(attach_next=session_id)
        session = self._session
        if session.is_saved or not session.is_idle or session.has_background_work:
            self.detach(goodbye)
        else:
            self._give_terminal_back(goodbye)
            self._app.exit(0)

    @property
    def _attach_command(self) -> str:
        return f"{own_command()} --attach {self._session.id[:_SHORT_ID_CHARS]}"

    def _give_terminal_back(self, goodbye: Goodbye) -> None:
        if self._lender.connection:
            asyncio.get_running_loop().remove_reader(self._lender.connection)
        self._driver.disconnect()
        self._lender.leave(goodbye)
        self._busy_at = time.monotonic()

    def _detach_after_hang_up(self) -> bool:
        """The terminal has gone. Returns whether the session goes on without it."""
        if not (self._lender.has_left_launcher or self._session.settings.detach.on_hang_up):
            return False
        try:
            self.detach()
        except LullError:
            return False
        return True

    def _detach_if_borrowed(self) -> bool:
        """The user pressed Ctrl+Z. A session that has left its job cannot stop as one, and detaches instead."""
        if self._lender.has_left_launcher:
            self.detach()
        return self._lender.has_left_launcher

    async def _listen_soon(self) -> None:
        await asyncio.sleep(_LISTEN_AFTER_SECONDS)
        with suppress(LullError):  # /detach says why, if it comes to that
            self._listen()
        self._presence.update_soon()

    def _listen(self) -> None:
        if self._listener is None:
            self._listener = Listener(self._session.paths.live)
            self._presence.socket = str(self._listener.path)
            self._session.supervisor.on_close(self._listener.close)
            self._jobs.spawn(self._receive_visitors(self._listener))

    async def _receive_visitors(self, listener: Listener) -> None:
        async for visitor in listener.visitors():
            try:
                self._attach(visitor)
            except LullError as error:
                say_goodbye(visitor.connection, Goodbye(1, errors=[str(error)]))
                visitor.connection.close()
            finally:
                os.close(visitor.input)
                os.close(visitor.output)

    def _attach(self, visitor: Visitor) -> None:
        if not (os.isatty(visitor.input) and os.isatty(visitor.output)):
            raise LullError("attaching needs a terminal")
        if self._driver.is_lent and self._lender.connection:
            raise LullError("the session has an editor or another program open in its terminal; close that first")
        self.detach(
            Goodbye(text=f"Another terminal has taken the session over. To take it back: {self._attach_command}\n")
        )
        self._lender.connection = visitor.connection
        asyncio.get_running_loop().add_reader(visitor.connection, self._on_client_gone, visitor.connection)
        self._driver.connect(visitor.input, visitor.output)
        self._jobs.spawn(self._carry_out(visitor.request))

    def _on_client_gone(self, connection: socket.socket) -> None:
        # A client sends nothing after its request, so its connection is readable only once it is closed.
        if connection is self._lender.connection:
            self._give_terminal_back(Goodbye())

    async def _carry_out(self, request: AttachRequest) -> None:
        for notice in request.notices:
            self._notices.warn(notice)
        if request.prompt:
            await self._session.submit(request.prompt)

    def _note_work(self) -> None:
        if not self._session.is_idle:
            self._busy_at = time.monotonic()

    async def _close_when_idle(self) -> None:
        session = self._session
        while True:
            limit = session.settings.detach.idle_minutes * 60
            await asyncio.sleep(limit / _IDLE_CHECKS if limit else _IDLE_CHECKS)
            if self._lender.connection or session.activities() or session.has_background_work:
                self._busy_at = time.monotonic()
            elif limit and time.monotonic() - self._busy_at >= limit:
                self._app.exit(0)
                return
