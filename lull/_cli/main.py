"""The entry point: runs a subcommand or a front end, and turns errors into one line and an exit status."""

import atexit
import gc
import importlib
import os
import sys
from contextlib import suppress
from typing import NoReturn

from lull._process.console import FAILED, INTERRUPTED, WRONG_USAGE, print_error

SUBCOMMANDS = ("ext", "sessions", "export", "doctor", "mcp")  # each is a module of this package, with a `run(argv)`


def main() -> NoReturn:
    """Run the command line, and end the process."""
    gc.disable()  # start-up makes no garbage worth looking for; `resume_garbage_collection` turns it on again
    # httpx imports its own command line, and with it click, Rich and Pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if sys.stdout is None:  # it was closed; a descriptor that refuses writes makes that an ordinary error
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    status = run(sys.argv[1:])

    # A normal exit would wait for any thread that an extension left running. Everything is saved by now.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def run(argv: list[str]) -> int:
    """Do what the arguments ask, and return the exit status."""
    from lull_runtime.errors import OUT_OF_MEMORY, LullError, SetupError

    try:
        return _dispatch_and_flush(argv)
    except SetupError as error:
        print_error(str(error))
        return WRONG_USAGE
    except LullError as error:
        print_error(str(error))
        return FAILED
    except MemoryError:
        print_error(OUT_OF_MEMORY)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return FAILED
    except OSError as error:
        print_error(f"{error.filename or 'could not write the output'}: {error.strerror or error}")
        return FAILED


def _dispatch_and_flush(argv: list[str]) -> int:
    try:
        status = _dispatch(argv)
    except SystemExit as error:  # after --help
        status = error.code if isinstance(error.code, int) else FAILED
    sys.stdout.flush()  # a full disk shows only now
    return status


def _is_subcommand(argv: list[str]) -> bool:
    if argv[:1] == ["mcp"]:  # a prompt can start with that word too
        from lull._cli.mcp_arguments import is_subcommand

        return is_subcommand(argv[1:])
    return bool(argv) and argv[0] in SUBCOMMANDS


def _dispatch(argv: list[str]) -> int:
    if _is_subcommand(argv):
        gc.enable()
        subcommand = importlib.import_module(f"lull._cli.{argv[0]}")
        return int(subcommand.run(argv[1:]))

    from lull._cli.arguments import parse, wants_terminal_app

    flags, rest = parse(argv)  # --version and --help end here, before asyncio is imported

    if flags.stop is not None:
        from lull._cli.running_sessions import stop_session

        return stop_session(flags.stop)
    if flags.worktree is not None:
        from lull._cli.worktree import enter_worktree

        rest = enter_worktree(flags, rest)
    if wants_terminal_app(flags):
        from lull._cli.terminal_app import run_terminal_app

        return run_terminal_app(flags, rest)

    from lull._cli.launch import launch

    return launch(flags, rest)
