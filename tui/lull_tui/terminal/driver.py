"""Connects Textual to the terminal from the event loop, with no threads to wake and nothing to poll."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from textual import events
from textual.app import App
from textual.message import Message

from lull_runtime.errors import LullError
from lull_tui.terminal.decoder import Decoder
from lull_tui.terminal.tty import Tty
from lull_tui.textual_adapter import DriverBase, driver_of

_ASK_FOR_SYNCHRONIZED_OUTPUT = "\x1b[?2026$p"


class TtyDriver(DriverBase):
    """Textual's driver for a `Tty`. It can also lend the terminal to another program, or to the shell."""

    def __init__(self, tty: Tty, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._tty = tty
        self._decoder = Decoder()
        self._output: list[str] = []
        self._give_up_timer: asyncio.TimerHandle | None = None
        self._lent = False
        self.keep_running_without_terminal: Callable[[], bool] = lambda: False
        """Called when the terminal has gone. Unless it returns True, the app ends."""
        self.detach_in_place_of_suspend: Callable[[], bool] = lambda: False
        """Called for Ctrl+Z. Unless it returns True, the process stops."""

    @property
    def is_lent(self) -> bool:
        """Whether another program has the terminal."""
        return self._lent

    def disconnect(self) -> None:
        """Give the terminal up, and go on without one."""
        self._release_terminal()
        self._tty.disconnect()

    def connect(self, new_input: int, new_output: int) -> None:
        """Go on in another terminal, after `disconnect`."""
        self._tty.connect(new_input, new_output)
        # A dead SSH connection must not hold up a session that can do without it.
        self._tty.on_stall = self._hang_up_soon
        self._decoder = Decoder()
        if not self._lent:
            self._come_back()

    def hang_up(self) -> None:
        """Act on the loss of the terminal."""
        self.disable_input()
        if not self.keep_running_without_terminal():
            self.app.exit(128 + signal.SIGHUP)

    def write(self, data: str) -> None:
        """Queue output. All that is written in one turn of the loop goes out together."""
        if not self._output:
            self.loop.call_soon(self.flush)
        self._output.append(data)

    def flush(self) -> None:
        """Send the queued output."""
        output = "".join(self._output)
        self._output.clear()
        self._tty.write(output)

    def send_message(self, message: Message) -> None:
        """Post a message to the app directly, as this driver runs on the app's own loop."""
        self.app.post_message(message)

    def start_application_mode(self) -> None:
        """Take the terminal, and deliver what was typed before the app was up."""
        self.loop.add_signal_handler(signal.SIGWINCH, self._report_size)
        self.loop.add_signal_handler(signal.SIGTSTP, self.suspend)
        self.loop.add_signal_handler(signal.SIGCONT, self._on_continue)
        self._take_terminal()
        if os.environ.get("TERM_PROGRAM") != "Apple_Terminal":  # which would print a part of the question
            self.write(_ASK_FOR_SYNCHRONIZED_OUTPUT)
        self._feed(self._tty.typed_ahead)

    def disable_input(self) -> None:
        """Stop reading keys."""
        self.loop.remove_reader(self._tty.input)
        if self._give_up_timer:
            self._give_up_timer.cancel()

    def stop_application_mode(self) -> None:
        """Give the terminal back for good."""
        for number in (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT):
            self.loop.remove_signal_handler(number)
        self._release_terminal()

    async def run_in_foreground(self, argv: Sequence[str]) -> int:
        """Lend the terminal to a program until it exits, while the app goes on unseen. Returns its exit status."""
        from lull_runtime.system.programs import run_program_async

        with self._lending():
            result = await run_program_async(argv, mode="terminal", screen=self._tty.output)
        return result.status

    @contextmanager
    def lend(self) -> Iterator[None]:
        """Lend the terminal to whatever uses the standard streams in the block, while the app goes on unseen."""
        with self._lending(), self._tty.undiverted():
            yield

    def suspend(self) -> None:
        """Stop as Ctrl+Z stops any program, and return when the shell brings it back."""
        if self._lent:
            self._stop_process()
        elif not self.detach_in_place_of_suspend():
            with self._lending():
                self._stop_process()

    @contextmanager
    def _lending(self) -> Iterator[None]:
        if not self._tty.connected:
            raise LullError("this needs a terminal, and the session is detached; attach to it first")
        if self._lent:
            raise LullError("another program has the terminal; wait until it exits")
        self._release_terminal()
        self._lent = True
        try:
            with self._tty.blocking():
                yield
        finally:
            self._lent = False
            if self.app.is_running:
                self._come_back()

    def _come_back(self) -> None:
        self._take_terminal()
        self.app.screen.refresh(layout=True)
        self.app.app_resume_signal.publish(self.app)

    def _hang_up_soon(self) -> None:
        self.loop.call_soon(self.hang_up)

    def _take_terminal(self) -> None:
        if self._tty.connected:
            self._tty.enter()
            self.loop.add_reader(self._tty.input, self._on_input)
        self._report_size()

    def _release_terminal(self) -> None:
        self.disable_input()
        self.flush()
        self._tty.leave()

    def _stop_process(self) -> None:
        self.loop.remove_signal_handler(signal.SIGTSTP)
        os.kill(0, signal.SIGTSTP)  # the whole job, or the shell would go on waiting for a wrapper script
        self.loop.add_signal_handler(signal.SIGTSTP, self.suspend)

    def _on_continue(self) -> None:
        if self._tty.connected and not self._lent:  # after a SIGSTOP the shell has had the terminal
            self._tty.enter()
            self.app.screen.refresh()

    def _report_size(self) -> None:
        size = self._tty.size()
        self.set_size(size)
        self.app.post_message(events.Resize.from_dimensions(size, None))

    def _on_input(self) -> None:
        data = self._tty.read()
        if data is None:
            self.hang_up()
        elif data:
            self._feed(data)

    def _feed(self, data: bytes) -> None:
        if self._give_up_timer:
            self._give_up_timer.cancel()
        self._deliver(self._decoder.feed(data))
        seconds = self._decoder.seconds_to_wait
        if seconds is not None:
            self._give_up_timer = self.loop.call_later(max(seconds, _escape_delay()), self._give_up)

    def _give_up(self) -> None:
        self._deliver(self._decoder.give_up())

    def _deliver(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.process_message(message)


def use_terminal(app: App[Any], tty: Tty) -> None:
    """Make an app that is not yet running draw on `tty`."""
    app.driver_class = partial(TtyDriver, tty)  # type: ignore[assignment]


def terminal_of(app: App[Any]) -> TtyDriver:
    """Return the driver of the app's real terminal. Raises `LullError` if it has none."""
    driver = driver_of(app)
    if not isinstance(driver, TtyDriver):
        raise LullError("this needs a real terminal")
    return driver


def write_sequence(app: App[Any], sequence: str) -> None:
    """Send an escape sequence to the app's terminal, in order with what it draws."""
    driver = driver_of(app)
    if driver and app.is_running:
        driver.write(sequence)


def _escape_delay() -> float:
    """Return how long after an ESC the rest of a key may come. A network can split Alt+Enter in two."""
    milliseconds = os.environ.get("ESCDELAY", "")
    if milliseconds.isdecimal():
        return int(milliseconds) / 1000
    if "SSH_CONNECTION" in os.environ:
        return 0.15
    return 0.04
