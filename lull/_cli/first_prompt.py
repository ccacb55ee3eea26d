"""Builds the prompt that the command line gives: its words, its @files and piped input."""

import os
import select
from pathlib import Path
from typing import TYPE_CHECKING

from lull._process.console import print_error
from lull._prompt import Prompt
from lull_runtime import limits
from lull_runtime.errors import LullError, SetupError

if TYPE_CHECKING:
    from lull_extensions.session import Session
    from lull_runtime.messages import Image
    from lull_runtime.system.decoding import Decoded

SILENT_PIPE_SECONDS = 3.0  # after which the user is told what Lull is waiting for


def read_piped_input() -> "Decoded | None":
    """Read standard input to its end. Returns `None` if it is a terminal, closed or empty."""
    data = _read_stdin(limits.PROMPT_CHARS + 1)
    if not data:
        return None

    from lull_runtime.system import units
    from lull_runtime.system.decoding import decode

    if len(data) > limits.PROMPT_CHARS:
        limit = units.size(limits.PROMPT_CHARS)
        raise SetupError(f"the piped input is over {limit}; save it and name the file instead")
    piped = decode(data)
    if "\0" in piped.text:
        raise SetupError("the piped input is not UTF-8 text; convert it, or give an image as @FILE")
    return piped


def _read_stdin(most: int) -> bytes:
    try:
        if os.isatty(0):
            return b""
        readable, _, _ = select.select([0], [], [], SILENT_PIPE_SECONDS)
        if not readable:
            print_error("waiting for piped input; if there is none, add < /dev/null")
        with open(0, "rb", closefd=False) as pipe:
            return pipe.read(most)
    except OSError:  # it is closed
        return b""


class FirstPrompt:
    """The command line's prompt. Only a started session can tell its words from the values of extensions' flags."""

    def __init__(self, piped: "Decoded | None", *, demo: bool) -> None:
        self._piped = piped
        self._demo = demo
        self._cwd = Path.cwd()

    def build(self, session: "Session") -> Prompt | None:
        """Join the words, the piped input and the files. Returns `None` if there is nothing to send."""
        file_words = [word for word in session.words if self._names_file(word)]
        typed = " ".join(word for word in session.words if word not in file_words)

        texts = [typed]
        images = []
        if self._piped:
            texts.append(self._piped.text)
            notice = self._piped.notice("the piped input")
            if notice:
                session.notify(notice, "warning")
        for word in file_words:
            attachment = self._attach(word.removeprefix("@"), session)
            if isinstance(attachment, str):
                texts.append(attachment)
            else:
                images.append(attachment)

        text = "\n\n".join(part for part in texts if part.strip())
        if text:
            # Piped and attached text is data: it is never a command, and never part of a shell command.
            extends_shell_command = typed.startswith("!") and text != typed
            return Prompt(text, images, literal=not typed or extends_shell_command)
        if self._demo:
            from lull._cli.demo import PROMPT

            return Prompt(PROMPT, images, literal=True)
        if images:
            return Prompt("", images, literal=True)
        return None

    async def submit(self, session: "Session") -> None:
        """Send the prompt, if there is one, without waiting for its run."""
        prompt = self.build(session)
        if prompt:
            await session.submit(prompt.text, images=prompt.images, literal=prompt.literal)

    def _names_file(self, word: str) -> bool:
        if not word.startswith("@"):
            return False
        # A quoted sentence can start with "@" too.
        return " " not in word or os.path.exists(self._cwd / word[1:])

    def _attach(self, path: str, session: "Session") -> "str | Image":
        from lull_runtime.tools.attachments import attach

        try:
            return attach(path, self._cwd, on_notice=lambda notice: session.notify(notice, "warning"))
        except LullError as error:
            raise SetupError(str(error)) from None
