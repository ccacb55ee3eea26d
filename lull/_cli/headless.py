"""`-p` and `--mode json`: runs one prompt until the session is at rest."""

import asyncio
import os
import signal
from functools import partial

from lull._cli.first_input import FirstInput
from lull._cli.guard import guard
from lull._cli.main import DONE, FAILED, complain, printable
from lull._json import to_json
from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_runtime.agent.run_result import RunResult
from lull_runtime.errors import NotFoundError, NotPermittedError, SetupError
from lull_runtime.events import ExtensionError, MessageEnd, Notice, Notification, Retry
from lull_runtime.system.plain_json import to_line


def take_stdout() -> int:
    """A descriptor for our output. Whatever else writes to standard output reaches standard error instead."""
    ours = os.dup(1)
    os.dup2(2, 1)
    return ours


async def run_headless(options: Options, first: FirstInput, *, as_json: bool) -> int:
    with open(take_stdout(), "wb", buffering=0) as out:
        work = asyncio.current_task()
        assert work is not None
        stopped: list[int] = []

        def stop(status: int) -> None:
            if not stopped:
                stopped.append(status)
                work.cancel()

        def write(data: bytes) -> None:
            try:
                while data:
                    data = data[out.write(data) or 0 :]
            except OSError:  # the reader has gone
                stop(FAILED)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop, 128 + number)
        session = guard(await create_session(options))
        answers: list[str] = []
        session.listen((lambda event: write(to_line(to_json(event)))) if as_json else partial(_tell, answers))
        try:
            await session.start()
            if (prompt := first.build(session)) is None:
                raise SetupError('there is no prompt; give one, as in: lull -p "explain this project"')
            result = await session.prompt(prompt.text, images=prompt.images, literal=prompt.literal)
        except asyncio.CancelledError:
            result = RunResult("", "aborted")
        except (NotFoundError, NotPermittedError) as error:
            raise SetupError(str(error)) from None
        finally:
            stopped.append(DONE)
            await session.close()
        if as_json:
            write(to_line({"type": "result", **to_json(result)}))
            if result.error:
                complain(result.error)
        elif text := "\n".join(dict.fromkeys(filter(None, [*answers, result.text]))):
            write((printable(text) if out.isatty() else text).removesuffix("\n").encode("utf-8", "replace") + b"\n")
        if result.outcome == "aborted" and not stopped[0]:
            complain("an extension aborted the run")
        return stopped[0] or (DONE if result.outcome == "done" else FAILED)


def _tell(answers: list[str], event: Notice) -> None:
    """All but answers goes to standard error."""
    if isinstance(event, Notification) and event.command:
        answers.append(event.text)
    elif isinstance(event, Notification):
        complain(event.text, event.extension or "lull")
    elif isinstance(event, ExtensionError):
        complain(f"{event.error} (in {event.during})", event.extension)
    elif isinstance(event, Retry):
        complain(f"{event.error}; retry {event.attempt} of {event.max_attempts} in {event.delay:.0f} s")
    elif isinstance(event, MessageEnd) and event.entry_id and (error := getattr(event.message, "error", None)):
        complain(error)
