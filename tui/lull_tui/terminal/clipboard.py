"""Reads and writes the system's clipboard through the programs that each desktop provides."""

import os
import shlex
import shutil
import sys
from typing import NamedTuple

from lull_runtime.errors import ProgramNotFoundError
from lull_runtime.system.programs import run_program_async

_TIMEOUT_SECONDS = 5
_PNG_SIGNATURE = b"\x89PNG"
_APPLESCRIPT_PNG = "«data PNGf"  # followed by the image in hexadecimal, and "»"


class _Commands(NamedTuple):
    """One desktop's command lines for the clipboard."""

    copy: str
    paste: str
    paste_image: str = ""


_MACOS = _Commands("pbcopy", "pbpaste", "osascript -e 'the clipboard as «class PNGf»'")
_WAYLAND = _Commands("wl-copy", "wl-paste --no-newline --type text", "wl-paste --type image/png")
_XCLIP = _Commands("xclip -selection c", "xclip -selection c -o", "xclip -selection c -o -t image/png")
_XSEL = _Commands("xsel --clipboard --input", "xsel --clipboard --output")
_TERMUX = _Commands("termux-clipboard-set", "termux-clipboard-get")


def copy_program() -> str | None:
    """Return the name of the program that copying would use, if there is one."""
    for desktop in _desktops():
        program = shlex.split(desktop.copy)[0]
        if shutil.which(program):
            return program
    return None


async def copy(text: str) -> bool:
    """Put text on the clipboard. Returns whether a program took it."""
    for desktop in _desktops():
        if await _run(desktop.copy, text.encode("utf-8", "replace")) is not None:
            return True
    return False


async def paste() -> bytes | str | None:
    """Return the PNG image on the clipboard, else its text; `None` if there is neither, or no way to ask."""
    for desktop in _desktops():
        image = await _paste_image(desktop)
        if image:
            return image
    for desktop in _desktops():
        text = await _run(desktop.paste)
        if text:
            return text.decode("utf-8", "replace")
    return None


def _desktops() -> list[_Commands]:
    """Return the commands of the desktops that the environment shows to be there, the best first."""
    found = []
    if sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ:
        found.append(_MACOS)
    if os.environ.get("WAYLAND_DISPLAY"):
        found.append(_WAYLAND)
    if os.environ.get("DISPLAY"):
        found += [_XCLIP, _XSEL]
    if os.environ.get("TERMUX_VERSION"):
        found.append(_TERMUX)
    return found


async def _paste_image(desktop: _Commands) -> bytes | None:
    if not desktop.paste_image:
        return None
    data = await _run(desktop.paste_image) or b""
    if data.startswith(_APPLESCRIPT_PNG.encode()):
        data = bytes.fromhex(data.decode().strip().removeprefix(_APPLESCRIPT_PNG).removesuffix("»"))
    return data if data.startswith(_PNG_SIGNATURE) else None


async def _run(command: str, given: bytes = b"") -> bytes | None:
    """Return the command's output, or `None` if it failed or is not installed."""
    try:
        # Detached, because a copying program stays behind to serve the text, even after Lull has ended.
        result = await run_program_async(shlex.split(command), input=given, timeout=_TIMEOUT_SECONDS, mode="detached")
    except (ProgramNotFoundError, OSError):
        return None
    return result.stdout if result.ok else None
