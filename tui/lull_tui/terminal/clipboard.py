"""Reads and writes the system's clipboard through the programs that each desktop provides."""

import asyncio
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress

# For each desktop: the variable that shows it is there, and the commands to copy, to paste and to paste an image.
_DESKTOPS = (
    ("WAYLAND_DISPLAY", "wl-copy", "wl-paste --no-newline --type text", "wl-paste --type image/png"),
    ("DISPLAY", "xclip -selection c", "xclip -selection c -o", "xclip -selection c -o -t image/png"),
    ("DISPLAY", "xsel --clipboard --input", "xsel --clipboard --output", ""),
    ("TERMUX_VERSION", "termux-clipboard-set", "termux-clipboard-get", ""),
)
_MACOS = (["pbcopy"], ["pbpaste"], ["osascript", "-e", "the clipboard as «class PNGf»"])
_COPY, _PASTE, _PASTE_IMAGE = range(3)


def _commands(purpose: int) -> Iterator[list[str]]:
    commands = [row[purpose].split() for variable, *row in _DESKTOPS if os.environ.get(variable)]
    if sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ:
        commands.insert(0, _MACOS[purpose])
    return (command for command in commands if command and shutil.which(command[0]))


def copy_program() -> str | None:
    """Return the name of the program that copying would use, if there is one."""
    for command in _commands(_COPY):
        return command[0]
    return None


async def _run(command: list[str], given: bytes | None = None) -> bytes | None:
    """The command's output, or `None` if it failed."""
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    # A copying program stays behind to serve the text, and would hold a pipe for its output open.
    stdin, stdout = (nothing, pipe) if given is None else (pipe, nothing)
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=stdin, stdout=stdout, stderr=nothing, start_new_session=True
        )
    except OSError:
        return None
    try:
        output, _ = await asyncio.wait_for(process.communicate(given), 5)
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()
        return None
    return (output or b"") if process.returncode == 0 else None


async def copy(text: str) -> bool:
    """Whether a clipboard program took the text."""
    for command in _commands(_COPY):
        if await _run(command, text.encode("utf-8", "replace")) is not None:
            return True
    return False


async def paste() -> bytes | str | None:
    """The PNG image on the clipboard, else its text; `None` if there is neither, or no way to ask."""
    for command in _commands(_PASTE_IMAGE):
        data = await _run(command) or b""
        if data.startswith("«data PNGf".encode()):
            data = bytes.fromhex(data.decode().strip().removeprefix("«data PNGf").removesuffix("»"))
        if data.startswith(b"\x89PNG"):
            return data
    for command in _commands(_PASTE):
        if text := await _run(command):
            return text.decode("utf-8", "replace")
    return None
