"""Opens the user's own editor program, $VISUAL or $EDITOR."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from lull_runtime.errors import LullError, SetupError
from lull_runtime.system.encodings import read_text
from lull_tui.terminal.driver import TtyDriver

_COMMAND_NOT_FOUND = 127  # the shell's exit status
_TAKES_LINE_NUMBER = re.compile(r"(\S*/)?(vi|n?vim|nano|pico|emacs|emacsclient|micro|kak|joe|mg)(\s|$)")  # as +N


async def edit_file(path: Path, terminal: TtyDriver, line: int | None = None) -> None:
    """Give the terminal to the editor program until it exits. Raises `LullError` if it fails."""
    editor = _editor_command()
    arguments = [str(path)]
    if line and _TAKES_LINE_NUMBER.match(editor):
        arguments.insert(0, f"+{line}")
    # The variable holds a shell command, as it does for git; the path stays an argument.
    status = await terminal.run_in_foreground(["/bin/sh", "-c", f'{editor} "$@"', "sh", *arguments])
    if status == _COMMAND_NOT_FOUND:
        raise LullError(f'the editor "{editor}" was not found; set $EDITOR')
    if status:
        raise LullError(f'the editor "{editor}" exited with status {status}, so nothing was taken over')


async def edit_text(text: str, terminal: TtyDriver) -> str:
    """Let the user change `text` in the editor program, and return the result."""
    with tempfile.TemporaryDirectory(prefix="lull-") as folder:
        path = Path(folder, "prompt.md")
        path.write_bytes(text.encode("utf-8", "replace"))
        await edit_file(path, terminal)
        edited = read_text(path)
    if text.endswith("\n"):
        return edited
    return edited.removesuffix("\n")  # most editors add one


def _editor_command() -> str:
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if chosen:
        return chosen
    for program in ("nano", "vi"):
        if shutil.which(program):
            return program
    raise SetupError("no editor program was found; set $EDITOR")
