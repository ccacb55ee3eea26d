"""Opens a page in the user's web browser."""

import os
import shlex
import shutil
import sys
import threading
from contextlib import suppress

from lull_runtime.errors import LullError
from lull_runtime.system.programs import run_program


def open_browser(url: str) -> bool:
    """Start the browser at an http or https URL, and do not wait. Returns False if there is none, as over SSH.

    `BROWSER` names the command. Python's `webbrowser` is not used, as it would start a text browser in Lull's terminal.
    """
    command = _browser_command()
    if not command or not url.startswith(("http://", "https://")):
        return False
    argv = [word.replace("%s", url) for word in command]
    if argv == command:
        argv.append(url)
    threading.Thread(target=_run, args=(argv,), name="lull-browser", daemon=True).start()
    return True


def _run(argv: list[str]) -> None:
    with suppress(LullError, OSError):  # whoever opens a link shows it too
        run_program(argv, mode="detached")


def _browser_command() -> list[str] | None:
    if os.environ.get("BROWSER"):
        candidates = os.environ["BROWSER"].split(os.pathsep)
    elif os.environ.get("SSH_CONNECTION"):
        candidates = []
    elif sys.platform == "darwin":
        candidates = ["open"]
    elif os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        candidates = ["wslview", "xdg-open"]
    else:
        candidates = ["wslview"]
    for candidate in candidates:
        if shutil.which(candidate):  # a path, which may have spaces
            return [candidate]
        with suppress(ValueError):
            words = shlex.split(candidate)
            if words and shutil.which(words[0]):
                return words
    return None
