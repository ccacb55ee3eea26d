"""The system prompt. It holds nothing that changes within a session, such as the time, so caches stay warm."""

from collections.abc import Sequence
from pathlib import Path

ROLE = """\
You are Lull, a coding agent that works in the user's terminal.
Use your tools to read files, run commands and change code.
Read a file before you change it, keep changes to what was asked, and run the tests when there are any.
Answer briefly, and say plainly what you did not manage to do."""


def system_prompt(cwd: Path, instructions: Sequence[tuple[Path, str]], *sections: str) -> list[str]:
    """The prompt in its parts: Lull's role, each of `sections` that is not empty, then the instruction files."""
    parts = [f"{ROLE}\nWorking folder: {cwd}"]
    parts += [section for section in sections if section]
    for path, text in instructions:
        parts.append(f"Instructions from {path}:\n\n{text.strip()}")
    return parts
