"""Rewind's settings."""

from dataclasses import dataclass, field

MEGABYTE = 1_000_000


@dataclass
class RewindSettings:
    """The table `[extensions.rewind]`. What exceeds a limit is left out of the checkpoints, and named."""

    max_files: int = field(default=20_000, metadata={"ge": 1})  # saved in one look at the project
    max_megabytes: int = field(default=200, metadata={"ge": 1})  # likewise
    max_file_megabytes: int = field(default=50, metadata={"ge": 1})
    max_total_megabytes: int = field(default=500, metadata={"ge": 1})  # stored, for all projects together
