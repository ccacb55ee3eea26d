"""Connects Textual to the terminal from the event loop, with no threads to wake and nothing to poll."""

import asyncio
import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from textual import events
from textual.app import App
from textual.driver import Driver
from textual.message import Message

from lull_tui.terminal.decoder import Decoder
from lull_tui.terminal.tty import Tty


def _escape_delay() -> float:
    """How long after an ESC the rest of a key may come. A network can split Alt+Enter in two."""
    chosen = os.environ.get("ESCDELAY", "")
    return int(chosen) / 1000 if chosen.isdecimal() else 0.15 if "SSH_CONNECTION" in os.environ else 0.04


class TtyDriver(Driver):
    def __init__(self, tty: Tty, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self.tty = tty
        self._decoder = Decoder()
        self._output: list[str] = []
        self._timer: asyncio.TimerHandle | None = None
        self._lent = False

    def write(self, data: str) -> None:
        if not self._output:
            self._loop.call_soon(self.flush)
        self._output.append(data)

    def flush(self) -> None:
        output, self._output = self._output, []
        self.tty.write("".join(output))

    def start_application_mode(self) -> None:
        self._loop.add_signal_handler(signal.SIGWINCH, self._resized)
        self._loop.add_signal_handler(signal.SIGTSTP, self.suspend)
        self._loop.add_signal_handler(signal.SIGCONT, self._continued)
        self._take()
        if os.environ.get("TERM_PROGRAM") != "Apple_Terminal":  # which would print a part of the question
            self.write("\x1b[?2026$p")
        self._feed(self.tty.typed_ahead)

    def disable_input(self) -> None:
        self._loop.remove_reader(0)
        if self._timer:
            self._timer.cancel()

    def stop_application_mode(self) -> None:
        for number in signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT:
            self._loop.remove_signal_handler(number)
        self._release()

    @contextmanager
    def lend(self) -> Iterator[int]:
        """Leave the terminal to another program; yields the descriptor that it should write to."""
        self._release()
        self._lent = True
        try:
            yield self.tty.output
        finally:
            self._lent = False
            if self._app.is_running:
                self._take()
                self._app.screen.refresh(layout=True)
                self._app.app_resume_signal.publish(self._app)

    def suspend(self) -> None:
        """Stop as Ctrl+Z stops any program, and return when the shell brings it back."""
        if self._lent:
            self._stop()
        else:
            with self.lend():
                self._stop()

    def _stop(self) -> None:
        self._loop.remove_signal_handler(signal.SIGTSTP)
        os.kill(0, signal.SIGTSTP)  # the whole job, or the shell would go on waiting for a wrapper script
        self._loop.add_signal_handler(signal.SIGTSTP, self.suspend)

    def _continued(self) -> None:
        if not self._lent:  # after a SIGSTOP the shell has had the terminal
            self.tty.enter()
            self._app.screen.refresh()

    def _take(self) -> None:
        self.tty.enter()
        self._loop.add_reader(0, self._read)
        self._resized()

    def _release(self) -> None:
        self.disable_input()
        self.flush()
        self.tty.leave()

    def _resized(self) -> None:
        self._size = self.tty.size()
        self._app.post_message(events.Resize.from_dimensions(self._size, None))

    def _read(self) -> None:
        try:
            data = os.read(0, 1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._feed(data)
        else:
            self.disable_input()
            self._app.exit(128 + signal.SIGHUP)

    def _feed(self, data: bytes) -> None:
        if self._timer:
            self._timer.cancel()
        self._deliver(self._decoder.feed(data))
        if (patience := self._decoder.patience) is not None:
            delay = max(patience, _escape_delay())
            self._timer = self._loop.call_later(delay, lambda: self._deliver(self._decoder.give_up()))

    def _deliver(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.process_message(message)

    def send_message(self, message: Message) -> None:
        self._app.post_message(message)
