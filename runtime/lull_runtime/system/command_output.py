"""The result of a command."""

from dataclasses import replace
from pathlib import Path

from lull_runtime.immutable import immutable


@immutable
class CommandOutput:
    """What a command printed, and how it ended."""

    output: str  # stdout and stderr as clean text; if too long, a note and the end
    exit_code: int  # 128 + N after signal N, as shells have it; never 0 after a timeout
    signal: int | None = None
    timed_out: bool = False
    full_output_path: Path | None = None

    def with_note(self, note: str) -> "CommandOutput":
        """Return a copy whose output ends with the note, in brackets."""
        printed = self.output.rstrip("\n")
        if not printed:
            return replace(self, output=f"[{note}]")
        return replace(self, output=f"{printed}\n\n[{note}]")
