"""The entry point: picks a front end, and turns errors into one line and an exit status."""

import atexit
import gc
import importlib
import os
import sys
from contextlib import suppress
from typing import NoReturn

DONE, FAILED, WRONG_USAGE, INTERRUPTED = 0, 1, 2, 130
SUBCOMMANDS = ("ext", "sessions", "export", "doctor")


def main() -> NoReturn:
    gc.disable()  # start-up makes no garbage worth looking for; `process.started` turns it on again
    status = run(sys.argv[1:])
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)  # all is saved, and an extension's thread must not keep the process alive


def run(argv: list[str]) -> int:
    from lull_runtime.errors import LullError, SetupError

    try:
        if argv and argv[0] in SUBCOMMANDS:
            gc.enable()
            return int(importlib.import_module(f"lull._cli.{argv[0]}").run(argv[1:]))
        from lull._cli.launch import launch

        return launch(argv)
    except LullError as error:
        complain(str(error))
        return WRONG_USAGE if isinstance(error, SetupError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return FAILED
    except SystemExit as error:  # after --help
        return error.code if isinstance(error.code, int) else FAILED


def complain(text: str, source: str = "lull") -> None:
    with suppress(OSError):
        os.write(2, f"{source}: {printable(text)}\n".encode("utf-8", "replace"))


def printable(text: str) -> str:
    """Without the control characters that would let it take over a terminal."""
    controls = [*range(9), *range(11, 32), *range(127, 160)]
    return text.replace("\r\n", "\n").translate({code: f"\\x{code:02x}" for code in controls})
