"""What git already has: a private copy of the user's index stands for every tracked file that has not changed."""

import os
import re
import shutil
import stat
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lull import git_folder

from .git import Git, join_rows, split_rows
from .git_state import common_git_folder
from .journal import Version

_SUBMODULE = "160000"
_LINK = "120000"
_EXECUTABLE = "100755"
_CONVERTING_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")
_FEW_PATHS = 200  # up to this many are handed to git one by one
_PERMISSIONS_AT_ONCE = 3_000
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n")
_DEBUG_ROW = re.compile(rb"([^\0]*)\0(?:  .*\n){4}  size: (\d+).*\n")


class _Row(NamedTuple):
    """One file in git's index."""

    position: int
    mode: str
    blob: str


def _path_in(row: bytes) -> bytes:
    return row[row.index(b"\t") + 1 :]


class Baseline:
    """The tracked files of `root`, as the index had them when it was first copied into `folder`."""

    def __init__(self, root: Path, folder: Path) -> None:
        self._root = root
        self._usual_permissions = stat.S_IMODE(folder.stat().st_mode)  # a new folder shows the umask
        self._permissions: dict[str, int] = {}  # where they are not the usual ones; git does not keep them
        self._rows: list[bytes] = []  # sorted by path, and parsed only when needed
        self._noted = 0  # how many rows have had their permissions looked up
        self._filters: set[str] = set()
        index = folder / "index"
        if (git_folder(root) / "HEAD").exists():
            self.git = Git(root, {"GIT_INDEX_FILE": str(index)})
            self._filters = self.git.turn_filters_off()
            if not index.exists() and (git_folder(root) / "index").exists():
                shutil.copy2(git_folder(root) / "index", index)  # git judges entries by the file's time
            self._rows = self.git.run("ls-files", "-z", "--stage", "-v").split(b"\0")[:-1]
        else:
            # An empty repository, so that git can still apply the ignore rules.
            self.git = Git(root, {"GIT_DIR": str(folder / "git"), "GIT_WORK_TREE": str(root)})
            self.git.run("init", "--quiet", "--template=")

    def version(self, path: str, now: Version | None = None) -> Version | None:
        """A tracked file's version. Its content is the id of a blob in the user's repository.

        Until its permissions have been looked up, they are taken to be those of `now`, its present version.
        """
        row = self._row(path)
        if row is None or row.mode == _SUBMODULE:
            return None
        if row.mode == _LINK:
            return Version(stat.S_IFLNK | 0o777, row.blob)
        executable = row.mode == _EXECUTABLE
        if (
            row.position >= self._noted
            and now
            and stat.S_ISREG(now.mode)
            and bool(now.mode & stat.S_IXUSR) == executable
        ):
            return Version(now.mode, row.blob)
        permissions = self._permissions.get(path, self._usual(executable=executable))
        return Version(stat.S_IFREG | permissions, row.blob)

    def under(self, folder: str) -> list[str]:
        """The tracked paths in a folder, at any depth."""
        prefix = os.fsencode(folder)
        start = bisect_left(self._rows, prefix + b"/", key=_path_in)
        end = bisect_left(self._rows, prefix + b"0", key=_path_in)  # "0" follows "/"
        return [os.fsdecode(_path_in(row)) for row in self._rows[start:end]]

    def folders(self) -> set[str]:
        """Every folder that holds a tracked file at some depth. The root is the empty string."""
        found = {""}
        for folder in map(os.fsdecode, {row.partition(b"\t")[2].rpartition(b"/")[0] for row in self._rows}):
            while folder not in found:
                found.add(folder)
                folder = os.path.dirname(folder)
        return found

    def differing(self) -> set[str]:
        """The files and folders that may not be as the index has them: changed, missing, untracked or ignored."""
        listing = ("diff-files", "-z", "--name-only", "--no-renames", "--ignore-submodules")
        changed = self.git.paths(*listing)
        if len(changed) > _FEW_PATHS:  # in a copied project all times differ, and git compares contents faster
            self.git.run("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh", ok_statuses=(0, 1))
            changed = self.git.paths(*listing)
        others = self.git.paths("ls-files", "-z", "--others", "--directory")
        return {*changed, *(path.removesuffix("/") for path in others)}

    def unreliable(self) -> set[str]:
        """The tracked paths whose bytes git cannot give back: it does not look at them, or converts them."""
        ordinary = (b"H 100", b"H 120")  # files and links; other letters stand for assume-unchanged and the like
        paths = {os.fsdecode(_path_in(row)) for row in self._rows if not row.startswith(ordinary)}
        if self._may_convert():
            asked = join_rows(os.fsdecode(_path_in(row)) for row in self._rows)
            fields = split_rows(self.git.run("check-attr", "-z", "--stdin", *_CONVERTING_ATTRIBUTES, input=asked))
            for path, value in zip(fields[::3], fields[2::3], strict=True):
                if value not in ("unspecified", "unset", "lfs"):
                    paths.add(path)
        return paths

    def note_permissions(self) -> bool:
        """Look up the permissions of some more files. Returns whether any are left."""
        rows = self._rows[self._noted : self._noted + _PERMISSIONS_AT_ONCE]
        self._noted += len(rows)
        root = os.fsencode(self._root) + b"/"
        usual = (self._usual(executable=False), self._usual(executable=True))
        for row in rows:
            path = _path_in(row)
            try:
                permissions = stat.S_IMODE(os.lstat(root + path).st_mode)
            except OSError:
                continue
            if permissions != usual[row.startswith(b"H 100755")]:
                self._permissions[os.fsdecode(path)] = permissions
        return len(rows) == _PERMISSIONS_AT_ONCE

    def sizes(self, paths: Collection[str]) -> dict[str, int]:
        """The sizes that these tracked files had on the disk."""
        named = [f":(literal){path}" for path in paths] if len(paths) <= _FEW_PATHS else []
        listing = self.git.run("ls-files", "-z", "--debug", "--", *named)
        return {os.fsdecode(path): int(size) for path, size in _DEBUG_ROW.findall(listing)}

    def bytes_on_disk(self, sizes: dict[str, int]) -> Iterator[tuple[str, bytes]]:
        """The bytes that these tracked files had on the disk, where they can be rebuilt from their blobs."""
        rows = {path: row for path in sizes if (row := self._row(path))}
        blobs = self.git.blobs({row.blob for row in rows.values()})
        for path, row in rows.items():
            if row.blob not in blobs:
                continue
            for data in self._checked_out_forms(blobs[row.blob]):
                if len(data) == sizes[path]:
                    yield path, data
                    break

    def _checked_out_forms(self, blob: bytes) -> Iterator[bytes]:
        pointer = _LFS_POINTER.match(blob)
        if pointer:
            name = pointer[1].decode()
            with suppress(OSError):
                yield (common_git_folder(self._root) / "lfs/objects" / name[:2] / name[2:4] / name).read_bytes()
        yield blob
        yield re.sub(rb"\r?\n", b"\r\n", blob)

    def _may_convert(self) -> bool:
        """Whether an attribute may change more than line ends. Asking git about every file takes long."""
        if self._filters - {"lfs"}:
            return True
        files = [self._root / os.fsdecode(_path_in(row)) for row in self._rows if row.endswith(b".gitattributes")]
        for file in [*files, self._root / ".gitattributes", common_git_folder(self._root) / "info/attributes"]:
            with suppress(OSError):
                if re.search(rb"\s(ident|working-tree-encoding)\b", file.read_bytes()):
                    return True
        return False

    def _row(self, path: str) -> _Row | None:
        wanted = os.fsencode(path)
        position = bisect_left(self._rows, wanted, key=_path_in)
        if position == len(self._rows) or _path_in(self._rows[position]) != wanted:
            return None
        _, mode, blob, _ = self._rows[position].split(maxsplit=3)
        return _Row(position, mode.decode(), blob.decode())

    def _usual(self, *, executable: bool) -> int:
        return self._usual_permissions if executable else self._usual_permissions & 0o666
