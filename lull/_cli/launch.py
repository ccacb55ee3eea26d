"""Starts the front end that the flags ask for: the terminal app, a headless run or the ACP server.

Each is imported only when it is chosen, and the session only once the terminal app has painted.
"""

import os
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lull import __version__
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
    from lull_tui.detach.launcher import Lender


def launch(flags: Namespace, rest: list[str]) -> int:
    """Run the front end without a screen that `flags` ask for, and return the exit status."""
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
        return _run_headless(flags, rest, piped, scratch)


def launch_terminal_app(flags: Namespace, rest: list[str], lender: "Lender", notices: list[str]) -> int:
    """Run the terminal app in this process, and return the exit status. `rest` holds the other arguments."""
    if flags.attach == "" and not _any_session_runs():
        raise SetupError(
            "no session is running; start one with: lull --detach PROMPT; to open one that has closed: lull -r"
        )
    piped = read_piped_input()
    if flags.session:
        _enter_folder_of_session(flags)
    with ExitStack() as scratch:
        return event_loop.run(_run_terminal_app(flags, rest, piped, scratch, lender, notices))


def _any_session_runs() -> bool:
    from lull_runtime.storage.live_sessions import live_sessions

    return any(session.socket for session in live_sessions(Paths.locate().live))


def _session_options(flags: Namespace, rest: list[str], *, in_terminal_app: bool = False) -> "Options":
    from lull_extensions.options import Options

    # Each flag is stored under the name of the option that it sets.
    others = {
        "arguments": rest,
        "interactive": in_terminal_app,
        "in_terminal_app": in_terminal_app,
        "unattended": flags.detach,
        "strict": flags.detach or not in_terminal_app,  # where nobody watches, a guard that fails must stop the start
    }
    return Options.from_names(vars(flags) | others)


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


async def _run_terminal_app(
    flags: Namespace, rest: list[str], piped: "Decoded | None", scratch: ExitStack, lender: "Lender", notices: list[str]
) -> int:
    if not flags.detach:
        _read_keys_from_terminal()
    from lull_tui.launch import run_app
    from lull_tui.launch_options import DEMO, LaunchOptions, Move

    async def connect(dialogs: "Dialogs") -> "Session":
        from lull._process.sessions import create_process_session

        options = _session_options(flags, rest, in_terminal_app=True)
        if flags.demo:
            from lull._cli.demo import in_demo

            options = in_demo(options, scratch, paced=True)
        return await create_process_session(options, dialogs)

    has_moved = False
    while True:
        submit_first_prompt = None
        if (piped or rest or flags.demo) and not has_moved:
            submit_first_prompt = FirstPrompt(piped, demo=flags.demo).submit
        options = LaunchOptions(
            connect,
            paths=Paths.locate(),
            cwd=Path.cwd(),
            theme=flags.theme,
            pick_session=flags.resume,
            first_input=submit_first_prompt,
            notices=notices,
            lender=lender,
            version=__version__,
            start_detached=flags.detach,
            pick_running=flags.attach == "",
        )
        status = await run_app(options)
        # Unless the user quit, the app starts again with another session.
        has_moved = isinstance(status, Move)
        flags.resume = False
        flags.continue_last = False
        flags.session = None
        flags.fork = None
        if isinstance(status, Move):
            arguments.change_folder(flags, status.folder)
            flags.session = str(status.session) if status.session else None
            notices = [f"You are now in {status.folder}."]
        elif status == DEMO:
            flags.demo = True
        else:
            return status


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
        flags.session = str(path)
        arguments.change_folder(flags, str(read_header(path).get("cwd")))
