"""The git commands that checkpoints need."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from lull import QuietGit

_SETTINGS = {"core.ignoreStat": "false", "core.fileMode": "true", "core.trustctime": "true"}


class Git(QuietGit):
    """Git in the folder `root`, set to notice every change. `variables` may point it at another index or repository."""

    def __init__(self, root: Path, variables: Mapping[str, str]) -> None:
        super().__init__(root, variables, _SETTINGS)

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
