"""Asks git about the user's repository, without writing to it or starting any of their hooks or filters."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lull_runtime.errors import LullError, ProgramNotFoundError
from lull_runtime.system.files import read_regular
from lull_runtime.system.paths import git_folder
from lull_runtime.system.programs import run_program

GIT_SECONDS = 30
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.splitIndex": "false",
}
_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class Head(NamedTuple):
    """What is checked out. Both fields are empty if only git itself can tell."""

    branch: str = ""
    detached_at: str = ""  # a commit's hash


def read_head(root: Path) -> Head | None:
    """Read a checkout's HEAD without starting git. Returns None outside a repository."""
    try:
        text = read_regular(git_folder(root) / "HEAD").decode(errors="replace").strip()
    except OSError:
        return None
    if not text.startswith("ref: "):
        return Head(detached_at=text)
    branch = text.removeprefix("ref: refs/heads/")
    if branch == ".invalid":  # the repository keeps its references in a reftable
        return Head()
    return Head(branch)


class QuietGit:
    """Git in the folder `root`. `variables` may point it at another index or repository, and `settings` are for `-c`.

    With `watched=False` it starts sooner, but a command under way is not ended if Lull dies.
    """

    def __init__(
        self,
        root: Path,
        variables: Mapping[str, str] | None = None,
        settings: Mapping[str, str] | None = None,
        *,
        watched: bool = True,
    ) -> None:
        self._root = root
        self._watched = watched
        self._settings = {**_SETTINGS, **(settings or {})}
        self._env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name in _CONFIG_VARIABLES
        }
        self._env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C", **(variables or {})}

    def run(self, *arguments: str, input: bytes = b"", ok_statuses: tuple[int, ...] = (0,)) -> bytes:
        """Return the output of a git command. It blocks, and raises `LullError`."""
        argv = ["git"]
        for name, value in self._settings.items():
            argv += ["-c", f"{name}={value}"]
        try:
            result = run_program(
                [*argv, *arguments],
                cwd=self._root,
                env=self._env,
                input=input,
                timeout=GIT_SECONDS,
                mode="watched" if self._watched else "detached",
            )
        except ProgramNotFoundError:
            raise LullError("git is not installed") from None
        if result.timed_out:
            raise LullError(f"git {arguments[0]} took over {GIT_SECONDS} seconds")
        if result.status not in ok_statuses:
            last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise LullError(f"git {arguments[0]} failed: {last_line or result.status}")
        return result.stdout

    def paths(self, *arguments: str) -> list[str]:
        """Return the rows of a command that is given `-z`."""
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    def turn_filters_off(self) -> set[str]:
        """Keep the configured filters from running: that of LFS writes to the repository. Returns their names."""
        keys = self.run("config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok_statuses=(0, 1))
        names = {key.removeprefix("filter.").rpartition(".")[0] for key in os.fsdecode(keys).split("\0") if key}
        for name in names:
            self._settings |= {f"filter.{name}.{key}": "" for key in ("clean", "smudge", "process")}
            self._settings[f"filter.{name}.required"] = "false"
        return names
