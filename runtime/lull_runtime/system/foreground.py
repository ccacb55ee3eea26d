"""A command that a tool call waits for, and that someone else can take over while it runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from lull_runtime.errors import LullError
from lull_runtime.system import tasks
from lull_runtime.system.command_output import CommandOutput

_KEPT_CHARACTERS = 12_000
_STOP_SECONDS = 2.5

OnOutput = Callable[[str], None]


class ForegroundCommand:
    """A running command of the `bash` tool. `start` runs it, and passes its live output to the function given."""

    def __init__(
        self, text: str, timeout: float | None, start: Callable[[OnOutput], Awaitable[CommandOutput]], show: OnOutput
    ) -> None:
        self.text = text
        self.timeout = timeout  # the model's own, which goes on counting after a take-over
        self.output = ""  # the end of what it has printed so far
        self._show = show
        self._started_at = time.monotonic()
        self._task = asyncio.ensure_future(start(self._on_output))
        self._note: asyncio.Future[str] = self._task.get_loop().create_future()

    @property
    def seconds(self) -> float:
        """How long it has run."""
        return time.monotonic() - self._started_at

    @property
    def is_waited_for(self) -> bool:
        """Whether it still runs, and still holds up its tool call."""
        return not self._task.done() and not self._note.done()

    def take_over(self, note: str, on_output: OnOutput) -> "asyncio.Future[CommandOutput]":
        """End the tool call with the output so far and `note`. The command runs on, as confined as it was.

        `on_output` gets what it prints from now on. Cancelling the returned future ends the command.
        """
        if not self.is_waited_for:
            raise LullError("the command is no longer running in the foreground")
        self._show = on_output
        self._note.set_result(note)
        return self._task

    async def wait(self) -> CommandOutput | str:
        """For the tool: the command's result, or the note of whoever took it over."""
        either: list[asyncio.Future[CommandOutput] | asyncio.Future[str]] = [self._task, self._note]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not self._note.done():
                self._note.cancel()
                await tasks.stop([self._task], _STOP_SECONDS)
            raise
        return self._note.result() if self._note.done() else self._task.result()

    def _on_output(self, text: str) -> None:
        if not self._note.done():
            self.output = _end_of(self.output + text)
        self._show(text)


def _end_of(output: str) -> str:
    if len(output) <= _KEPT_CHARACTERS:
        return output
    # Cut between lines where possible, because a redactor cannot recognise half a secret.
    line_break = output.find("\n", -_KEPT_CHARACTERS, -1)
    return "…\n" + output[line_break + 1 if line_break >= 0 else -_KEPT_CHARACTERS :]
