"""What became of each extension in the latest load."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LoadFailure:
    """Why an extension's source could not be loaded."""

    extension: str
    cause: str  # one line: file, line and what went wrong
    path: Path | None = None
    missing_module: bool = False  # it imports something that is not installed
    fell_back: bool = False  # its last working version was set up in its place

    @property
    def error(self) -> str:
        """The cause with the way out, as the user is told."""
        text = self.cause
        if self.missing_module:
            text += f"; install what it needs with: lull ext install --deps-only {self.path}"
        if self.fell_back:
            text += " (its last working version stays on)"
        return text
