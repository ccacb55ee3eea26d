"""`-p` and `--mode json`: runs one prompt until the session is at rest, without the terminal app."""

import asyncio
from collections.abc import Sequence
from io import FileIO

from lull._cli.first_prompt import FirstPrompt
from lull._json import to_json
from lull._process import event_loop
from lull._process.console import DONE, FAILED, print_error, printable, take_stdout
from lull._process.sessions import create_process_session
from lull_extensions.options import Options
from lull_extensions.supervisor import Supervisor
from lull_runtime.agent.run_result import RunResult
from lull_runtime.errors import NotFoundError, NotPermittedError, SetupError
from lull_runtime.events import AgentStart, ExtensionError, MessageEnd, Notice, Notification, Retry
from lull_runtime.messages import AssistantMessage
from lull_runtime.system import units
from lull_runtime.system.plain_json import to_line

WAITING_SECONDS = 5.0  # between two looks at what the session is waiting for


async def run_headless(options: Options, first_prompt: FirstPrompt, *, as_json: bool) -> int:
    """Run the prompt, print its answer or its events, and return the exit status."""
    with open(take_stdout(), "wb", buffering=0) as stdout:
        stopper = _Stopper()
        event_loop.on_stop_signal(stopper.stop)
        printer = _JsonPrinter(stdout, stopper) if as_json else _TextPrinter(stdout, stopper, options.arguments)

        session = await create_process_session(options)
        session.listen(printer.print_event)
        naming = asyncio.create_task(_name_long_waits(session.supervisor))
        try:
            await session.start()
            prompt = first_prompt.build(session)
            if prompt is None:
                raise SetupError('there is no prompt; give one, as in: lull -p "explain this project"')
            result = await session.prompt(prompt.text, images=prompt.images, literal=prompt.literal)
            result = await session.finish_background_work(result)
        except asyncio.CancelledError:
            result = RunResult("", "aborted")
        except (NotFoundError, NotPermittedError) as error:
            raise SetupError(str(error)) from None
        finally:
            stopper.disarm()  # nothing may interrupt the saving
            printer.release_warnings()
            await session.close()
            naming.cancel()

        printer.print_result(result)
        if stopper.status is not None:
            return stopper.status
        if printer.failed:
            return FAILED
        if result.outcome == "aborted":
            print_error("an extension aborted the run")
        return DONE if result.outcome == "done" else FAILED


async def _name_long_waits(supervisor: Supervisor) -> None:
    """Name, once, each call of extension code that is still awaited at a second look. Nobody can press Esc here."""
    seen = supervisor.awaited
    named = set()
    while True:
        await asyncio.sleep(WAITING_SECONDS)
        for code in supervisor.awaited:
            if code not in named and any(code is earlier for earlier in seen):
                named.add(code)
                print_error(f"still waiting for {code}")
        seen = supervisor.awaited


class _Stopper:
    """Cancels the task that created it, once, and remembers the exit status that was asked for."""

    def __init__(self) -> None:
        self.status: int | None = None
        self._task = asyncio.current_task()

    def stop(self, status: int) -> None:
        if self._task is not None:
            self.status = status
            self._task.cancel()
            self.disarm()

    def disarm(self) -> None:
        self._task = None


class _Printer:
    """Writes to standard output, and stops the run when nobody reads it any more."""

    def __init__(self, stdout: FileIO, stopper: _Stopper) -> None:
        self.failed = False  # some output could not be written
        self._stdout = stdout
        self._stopper = stopper

    def release_warnings(self) -> None:
        """Print the warnings that were held back, if any were."""

    def _write(self, data: bytes) -> None:
        try:
            while data:
                written = self._stdout.write(data) or 0
                data = data[written:]
        except OSError as error:
            if not (self.failed or isinstance(error, BrokenPipeError)):
                print_error(f"could not write the output: {error.strerror}")
            self.failed = True
            self._stopper.stop(FAILED)


class _JsonPrinter(_Printer):
    """`--mode json`: one line for each event, and a last one for the result."""

    def print_event(self, event: Notice) -> None:
        self._write(to_line(to_json(event)))

    def print_result(self, result: RunResult) -> None:
        self._write(to_line({"type": "result", **to_json(result)}))
        if result.error:
            print_error(result.error)


class _TextPrinter(_Printer):
    """`-p`: the answers of commands and of the model go to standard output, and all else to standard error.

    A command such as `/mcp` lists the very problems that its extension warned of while starting. So those warnings
    wait for its answer, and are printed only if that does not repeat them.
    """

    def __init__(self, stdout: FileIO, stopper: _Stopper, words: Sequence[str]) -> None:
        super().__init__(stdout, stopper)
        self._answers: list[str] = []
        self._awaited_commands = {word.split()[0] for word in words if word.startswith("/")}
        self._held_warnings: list[Notification] = []

    def release_warnings(self) -> None:
        for warning in self._held_warnings:
            cause = warning.text.partition(": ")[2] or warning.text  # an answer may name the thing in its own way
            if not any(cause in answer for answer in self._answers):
                print_error(warning.text, warning.extension or "lull")
        self._held_warnings.clear()
        self._awaited_commands.clear()

    def print_event(self, event: Notice) -> None:
        match event:
            case Notification() if event.command:
                self._add_answer(event.text)
                self.release_warnings()
            case AgentStart():
                self.release_warnings()
            case Notification(level="warning") if f"/{event.extension}" in self._awaited_commands:
                self._held_warnings.append(event)
            case Notification():
                print_error(event.text, event.extension or "lull")
            case ExtensionError():
                print_error(f"{event.error} (in {event.during})", event.extension)
            case Retry():
                delay = units.duration(event.delay, whole=True)
                print_error(f"{event.error}; retry {event.attempt} of {event.max_attempts} in {delay}")
            case MessageEnd(message=AssistantMessage() as reply) if event.entry_id and reply.error:
                print_error(reply.error)

    def print_result(self, result: RunResult) -> None:
        self._add_answer(result.text)
        if not self._answers:
            return
        text = "\n".join(self._answers)
        if self._stdout.isatty():
            text = printable(text)
        self._write(text.removesuffix("\n").encode("utf-8", "replace") + b"\n")

    def _add_answer(self, text: str) -> None:
        # A command's answer comes twice: as a notification, and as the result.
        if text and text not in self._answers:
            self._answers.append(text)
