"""The system prompt. It holds nothing that changes within a session, such as the time, so caches stay warm."""

from collections.abc import Sequence
from pathlib import Path

ROLE = """\
You are Lull, a coding agent that works in the user's terminal.
Use your tools to read files, run commands and change code.
Read a file before you change it, keep changes to what was asked, and run the tests when there are any.
Answer briefly, and say plainly what you did not manage to do."""


def system_prompt(cwd: Path, instructions: Sequence[tuple[Path, str]], *sections: str) -> list[str]:
    parts = [f"{ROLE}\nWorking folder: {cwd}", *filter(None, sections)]
    return parts + [f"Instructions from {path}:\n\n{text.strip()}" for path, text in instructions]
