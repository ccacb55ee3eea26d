"""The system prompt. It holds nothing that changes within a session, such as the time, so caches stay warm."""

from collections.abc import Iterable
from pathlib import Path

ROLE = """\
You are Lull, a coding agent that works in the user's terminal.
Use your tools to read files, run commands and change code.
Read a file before you change it, keep changes to what was asked, and run the tests when there are any.
Answer briefly, and say plainly what you did not manage to do."""


class Guidance(str):
    """A part of the prompt that Lull adds of its own accord, and that a model with a small window does without."""


def system_prompt(role: str, cwd: Path, sections: Iterable[str]) -> list[str]:
    """The prompt in its parts: the role with the working folder, then each of `sections` that is not empty."""
    return [f"{role}\nWorking folder: {cwd}".lstrip(), *(section for section in sections if section)]
