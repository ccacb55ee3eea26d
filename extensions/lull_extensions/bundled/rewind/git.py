"""Runs git so that it writes nothing to the user's repository and starts none of their hooks or filters."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from lull import LullError, ProgramNotFoundError, run_program

GIT_SECONDS = 30
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.splitIndex": "false",
    "core.ignoreStat": "false",
    "core.fileMode": "true",
    "core.trustctime": "true",
}
_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class Git:
    """Git in the folder `root`. `variables` may point it at another index or repository."""

    def __init__(self, root: Path, variables: Mapping[str, str]) -> None:
        self._root = root
        self._settings = dict(_SETTINGS)
        self._env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name in _CONFIG_VARIABLES
        }
        self._env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C", **variables}

    def run(self, *arguments: str, input: bytes = b"", ok_statuses: tuple[int, ...] = (0,)) -> bytes:
        """Return the output of a git command. Raises `LullError`."""
        argv = ["git"]
        for name, value in self._settings.items():
            argv += ["-c", f"{name}={value}"]
        try:
            result = run_program([*argv, *arguments], cwd=self._root, env=self._env, input=input, timeout=GIT_SECONDS)
        except ProgramNotFoundError:
            raise LullError("git is not installed") from None
        if result.timed_out:
            raise LullError(f"git {arguments[0]} took over {GIT_SECONDS} seconds")
        if result.status not in ok_statuses:
            last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise LullError(f"git {arguments[0]} failed: {last_line or result.status}")
        return result.stdout

    def paths(self, *arguments: str) -> list[str]:
        """The output of a command that separates its rows with NUL."""
        return split_rows(self.run(*arguments))

    def turn_filters_off(self) -> set[str]:
        """Keep the configured filters from running: that of LFS writes to the repository. Returns their names."""
        keys = self.run("config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok_statuses=(0, 1))
        names = {key.removeprefix("filter.").rpartition(".")[0] for key in split_rows(keys)}
        for name in names:
            self._settings |= {f"filter.{name}.{key}": "" for key in ("clean", "smudge", "process")}
            self._settings[f"filter.{name}.required"] = "false"
        return names

    def ignored(self, paths: Collection[str]) -> set[str]:
        """Those of the paths that match an ignore rule."""
        if not paths:
            return set()
        asked = join_rows(f"./{path}" for path in paths)  # a leading colon would be read as pathspec magic
        found = self.run("check-ignore", "--no-index", "-z", "--stdin", input=asked, ok_statuses=(0, 1))
        return {path.removeprefix("./") for path in split_rows(found)}

    def blobs(self, ids: Collection[str]) -> dict[str, bytes]:
        """The bytes of those blobs that the repository has, by id."""
        output = self.run("cat-file", "--batch", input="".join(f"{blob}\n" for blob in ids).encode())
        # For each id, git prints "ID blob SIZE" or "ID missing" on one line, then any content and a line break.
        found = {}
        position = 0
        for blob in ids:
            start = output.index(b"\n", position) + 1
            size = output[position:start].split()[-1]
            position = start
            if size.isdigit():
                found[blob] = output[start : start + int(size)]
                position += int(size) + 1
        return found


def join_rows(rows: Iterable[str]) -> bytes:
    """Input for a command that takes `-z`."""
    return b"".join(os.fsencode(row) + b"\0" for row in rows)


def split_rows(output: bytes) -> list[str]:
    """The rows of a command that was given `-z`."""
    return os.fsdecode(output).split("\0")[:-1]
