"""The prompt of the command line: its words, its @files and piped input."""

import os
import select
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lull._cli.main import complain
from lull_runtime import limits
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system import files

if TYPE_CHECKING:
    from lull_extensions.session import Session
    from lull_runtime.messages import Image

PATIENCE = 3.0  # seconds before a silent pipe is mentioned


def read_piped() -> str:
    try:
        if os.isatty(0):
            return ""
        if not select.select([0], [], [], PATIENCE)[0]:
            complain("waiting for piped input; if there is none, add < /dev/null")
        with open(0, "rb", closefd=False) as pipe:
            data = pipe.read(limits.PROMPT_CHARS + 1)
    except OSError:  # closed
        return ""
    if len(data) > limits.PROMPT_CHARS:
        raise SetupError(
            f"the piped input is over {limits.PROMPT_CHARS // limits.MB} MB; save it and name the file instead"
        )
    if "\0" in (text := files.decode(data)):
        raise SetupError("the piped input is not text; give an image as @FILE")
    return text


@dataclass(frozen=True)
class Prompt:
    text: str
    images: "list[Image]"
    literal: bool


class FirstInput:
    def __init__(self, piped: str, demo: bool) -> None:
        self._piped = piped
        self._demo = demo
        self._cwd = Path.cwd()

    def build(self, session: "Session") -> Prompt | None:
        """Only a started session can tell its words from the values of extensions' flags."""
        names = [
            word
            for word in session.words
            if word.startswith("@") and (" " not in word or (self._cwd / word[1:]).exists())
        ]
        typed = " ".join(word for word in session.words if word not in names)
        texts, images = [typed, self._piped], []
        for name in names:
            from lull_runtime.tools.attachments import attach

            try:
                attached = attach(name[1:], self._cwd)
            except LullError as error:
                raise SetupError(str(error)) from None
            if isinstance(attached, str):
                texts.append(attached)
            else:
                images.append(attached)
        if text := "\n\n".join(part for part in texts if part.strip()):
            # Piped text is data: it is never a command, and never part of a shell command.
            return Prompt(text, images, literal=not typed or (typed.startswith("!") and text != typed))
        if self._demo:
            from lull._cli.demo import PROMPT

            return Prompt(PROMPT, images, literal=True)
        return Prompt("", images, literal=True) if images else None

    async def submit(self, session: "Session") -> None:
        if prompt := self.build(session):
            await session.submit(prompt.text, images=prompt.images, literal=prompt.literal)
