"""What the bundled extensions send each other through `pi.events`."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class CheckpointCoverage:
    """The question whether `/undo` could take back what a command does to these paths.

    Await `pi.events.emit("rewind:coverage", question)`, and rewind fills in the answer.
    """

    root: Path  # the asking context's `work_root`
    paths: list[Path]
    enabled: bool = False  # whether checkpoints are being taken
    uncovered: list[Path] = field(default_factory=list)  # those that are, or hold, something that is not saved
