"""Starts the front end that the flags ask for: the terminal app, a headless run or the ACP server.

Each is imported only when it is chosen, and the session only once the terminal app has painted.
"""

import os
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lull._cli import arguments
from lull._cli.first_prompt import FirstPrompt, read_piped_input
from lull._process import event_loop
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system.paths import Paths

if TYPE_CHECKING:
    from lull_extensions.options import Options
    from lull_extensions.session import Session
    from lull_extensions.ui import Dialogs
    from lull_runtime.system.decoding import Decoded


def launch(flags: Namespace, rest: list[str]) -> int:
    """Run the front end that `flags` ask for, and return the exit status. `rest` holds the other arguments."""
    arguments.current_folder()  # it raises if the folder is gone
    if flags.list_models:
        from lull._cli.list_models import list_models

        return event_loop.run(list_models(_session_options(flags, rest)))
    if flags.mode == "acp":
        from lull._acp.server import serve

        # Each session has a folder of its own, but -e was typed in this one.
        flags.extensions = [arguments.absolute_path(typed) for typed in flags.extensions]
        return event_loop.run(serve(_session_options(flags, rest)))

    piped = read_piped_input()
    if flags.session:
        _enter_folder_of_session(flags)
    with ExitStack() as scratch:
        if flags.print or flags.mode or not os.isatty(1):
            return _run_headless(flags, rest, piped, scratch)
        return event_loop.run(_run_terminal_app(flags, rest, piped, scratch))


def _session_options(flags: Namespace, rest: list[str], *, in_terminal_app: bool = False) -> "Options":
    from lull_extensions.options import Options

    # Each flag is stored under the name of the option that it sets.
    others = {"arguments": rest, "interactive": in_terminal_app, "strict": not in_terminal_app}
    return Options.from_names(vars(flags) | others | {"in_terminal_app": in_terminal_app})


def _run_headless(flags: Namespace, rest: list[str], piped: "Decoded | None", scratch: ExitStack) -> int:
    from lull._cli.headless import run_headless

    if flags.resume:
        raise SetupError("--resume needs a terminal; use --continue or --session ID")
    options = _session_options(flags, rest)
    if flags.demo:
        from lull._cli.demo import in_demo

        options = in_demo(options, scratch, paced=False)
    first_prompt = FirstPrompt(piped, demo=flags.demo)
    return event_loop.run(run_headless(options, first_prompt, as_json=flags.mode == "json"))


async def _run_terminal_app(flags: Namespace, rest: list[str], piped: "Decoded | None", scratch: ExitStack) -> int:
    _read_keys_from_terminal()
    from lull_tui.launch import DEMO, run_app

    async def connect(dialogs: "Dialogs") -> "Session":
        from lull._process.sessions import create_process_session

        options = _session_options(flags, rest, in_terminal_app=True)
        if flags.demo:
            from lull._cli.demo import in_demo

            options = in_demo(options, scratch, paced=True)
        return await create_process_session(options, dialogs)

    while True:
        submit_first_prompt = None
        if piped or rest or flags.demo:
            submit_first_prompt = FirstPrompt(piped, demo=flags.demo).submit
        status = await run_app(
            connect,
            paths=Paths.locate(),
            cwd=Path.cwd(),
            theme=flags.theme,
            pick_session=flags.resume,
            first_input=submit_first_prompt,
        )
        if status != DEMO:
            return status
        # The user chose the demo in the app, which starts again with the demo's own session.
        flags.demo = True
        flags.resume = False
        flags.continue_last = False
        flags.session = None
        flags.fork = None


def _read_keys_from_terminal() -> None:
    """If standard input was a pipe, point it at the terminal that standard output goes to."""
    if os.isatty(0):
        return
    try:
        os.dup2(os.open(os.ttyname(1), os.O_RDWR), 0)
    except OSError:
        raise SetupError("there is no terminal to read keys from; use -p to run without one") from None


def _enter_folder_of_session(flags: Namespace) -> None:
    """Change to the folder that `--session` was started in, if it is one of the user's own sessions."""
    from lull_runtime.storage.reader import read_header
    from lull_runtime.storage.store import Store

    store = Store(Paths.locate().sessions, Path.cwd())
    with suppress(LullError, OSError):  # opening the session reports these
        path = store.find(flags.session)
        if not path.is_relative_to(store.root):
            return
        # Relative paths would mean something else in the other folder.
        flags.session = str(path)
        flags.extensions = [arguments.absolute_path(typed) for typed in flags.extensions]
        if os.environ.get("LULL_HOME"):
            os.environ["LULL_HOME"] = str(Paths.locate().data)
        os.chdir(str(read_header(path).get("cwd")))
