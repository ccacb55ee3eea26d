"""What a tool policy and a sandbox tell each other. The two are separate extensions."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from lull_runtime.immutable import immutable


@immutable
class Confinement:
    """A policy's demand that a call's commands run in the sandbox, or else not at all."""

    read_only: bool = False  # the project too
    # Whether to hide a file or folder that the sandbox comes across. It may be called from any thread.
    is_hidden: Callable[[Path], bool] | None = None
    hidden_paths: tuple[Path, ...] = ()  # absolute; they need not exist
    root: Path | None = None  # the project, if it is a subagent's and not the session's
    # Absolute paths, each with the reason that the model is given if a command fails to change it.
    read_only_paths: tuple[tuple[Path, str], ...] = ()

    def combined_with(self, other: "Confinement") -> "Confinement":
        """The confinement that meets both demands."""
        tests = [test for test in (self.is_hidden, other.is_hidden) if test]

        def is_hidden(path: Path) -> bool:
            return any(test(path) for test in tests)

        return Confinement(
            read_only=self.read_only or other.read_only,
            is_hidden=is_hidden if tests else None,
            hidden_paths=tuple(dict.fromkeys(self.hidden_paths + other.hidden_paths)),
            root=self.root or other.root,
            read_only_paths=tuple(dict.fromkeys(self.read_only_paths + other.read_only_paths)),
        )


@dataclass
class SandboxStatus:
    """The question on the channel `sandbox:status`. A sandbox fills in the answer."""

    working: bool = False
    problem: str = ""


@dataclass
class SandboxPath:
    """The question on the channel `sandbox:path`: where a path of the sandbox's own `/tmp` really is."""

    path: Path
    outside: Path | None = None  # the answer; None if the path means the same inside and outside
    changes: bool = False  # whether the file is about to be written


# The confinement of the tool call that is running, which the tasks that it starts inherit.
CURRENT: ContextVar[Confinement | None] = ContextVar("confinement", default=None)
