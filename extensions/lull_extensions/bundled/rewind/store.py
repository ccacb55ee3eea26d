"""Snapshots of a project, as trees in a git repository of our own. Every method blocks: call it in a thread."""

import hashlib
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from lull import LullError

LISTING_SECONDS, GIT_SECONDS = 10, 120
# Whatever the project's .gitattributes say, bytes are kept as they are.
_ATTRIBUTES = "* -text -eol -crlf -filter -ident -working-tree-encoding !diff\n"
_NO_FILE = "0" * 40


class Blob(NamedTuple):
    mode: str
    id: str


class Limits(NamedTuple):
    max_files: int = 20_000
    max_megabytes: int = 200


class Unavailable(LullError):
    """There can be no checkpoints here, and trying again would only cost time."""


def folder_for(data_dir: Path, root: Path) -> Path:
    return data_dir / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


class Store:
    def __init__(self, folder: Path, root: Path, excluded: Iterable[Path], limits: Limits) -> None:
        self.folder, self.root = folder, root
        self._git_dir = folder / "git"
        self._excluded = [Path(os.path.realpath(path)) for path in excluded]
        self._limits = limits
        self._lock = FileLock(folder / "lock", timeout=GIT_SECONDS)
        self._prepared = False
        self._options: list[str] = []
        self._last: tuple[object, str] | None = None  # the state of the index, and its tree
        self._user_env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        own = {"GIT_DIR": str(self._git_dir), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self._env = self._user_env | own | {"GIT_ATTR_NOSYSTEM": "1", "GIT_WORK_TREE": str(root), "LC_ALL": "C"}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Several Lull processes may work in one project."""
        try:
            with self._lock:
                if not (self._prepared and (self._git_dir / "HEAD").exists()):
                    self._prepare()
                yield
        except Timeout:
            raise LullError(f"another Lull keeps {self.folder} locked; end it, then try again") from None
        except OSError as error:
            raise LullError(f"{error.filename or self.folder}: {error.strerror}") from error

    def snapshot(self) -> str:
        """The tree of every file that is not ignored."""
        with self.locked():
            (self._git_dir / "index.lock").unlink(missing_ok=True)  # left by a process that was killed
            changed = self._changed_paths()
            if self._last and not changed and self._last[0] == self._index_state():
                return self._last[1]
            present = self._readable(changed)
            self._update(dict.fromkeys(changed - present))
            if present:
                self.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", feed=_joined(present))
            if self._last is None or any(map(is_ignore_file, changed)):
                self._update(dict.fromkeys(self._list("--cached", "--ignored")))
            tree = self.git("write-tree").decode().strip()
            self._last = self._index_state(), tree
            return tree

    def holds(self, path: Path) -> bool:
        """Whether the last snapshot has this file."""
        return path.is_relative_to(self.root) and str(path.relative_to(self.root)) in self._list("--cached")

    def files(self, tree: str) -> dict[str, Blob]:
        rows = (row.split("\t", 1) for row in _split(self.git("ls-tree", "-r", "-z", tree)))
        return {path: Blob(about[:6], about[-40:]) for about, path in rows}

    def changes(self, before: str, after: str) -> dict[str, tuple[Blob | None, Blob | None]]:
        fields = _split(self.git("diff-tree", "-r", "-z", "--no-renames", before, after))
        changes = {}
        for about, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old, new, _ = about[1:].split()
            sides = Blob(old_mode, old), Blob(new_mode, new)
            changes[path] = (None if old == _NO_FILE else sides[0], None if new == _NO_FILE else sides[1])
        return changes

    def tree_with(self, tree: str, files: Mapping[str, Blob | None]) -> str:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.git("read-tree", tree, env=env)
            self._update(files, env)
            return self.git("write-tree", env=env).decode().strip()

    def ignored(self, paths: Iterable[str], rules: Mapping[str, Blob]) -> set[str]:
        """Those of `paths` that would be ignored if `rules` were the project's .gitignore files."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            for name, content in self.contents(rules):
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            feed = _joined(f"./{path}" for path in paths)  # a leading colon would be read as pathspec magic
            found = self.git("check-ignore", "--no-index", "-z", "--stdin", feed=feed, within=scratch, fine=(0, 1))
        return {path.removeprefix("./") for path in _split(found)}

    def contents(self, files: Mapping[str, Blob]) -> Iterator[tuple[str, bytes]]:
        data = self.git("cat-file", "--batch", feed="".join(f"{blob.id}\n" for blob in files.values()).encode())
        at = 0
        for path in files:
            start = data.index(b"\n", at) + 1
            if not (size := data[at:start].split()[-1]).isdigit():
                raise LullError(f"the checkpoint of {path} is missing from {self.folder}")
            yield path, data[start : start + int(size)]
            at = start + int(size) + 1

    def keep_only(self, trees: Iterable[str]) -> None:
        """Frees the rest, but nothing from the last day: another process may be about to record it."""
        rows = "".join(f"040000 tree {tree}\t{tree}\n" for tree in set(trees) if self.has(tree))
        self.git("prune", "--expire=1.day.ago", self.git("mktree", feed=rows.encode()).decode().strip())

    def has(self, tree: str) -> bool:
        empty = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"  # which git knows without storing it
        return tree == empty or (self._git_dir / "objects" / tree[:2] / tree[2:]).exists()

    def git(
        self,
        *arguments: str,
        feed: bytes = b"",
        env: Mapping[str, str] | None = None,
        within: str | None = None,
        fine: tuple[int, ...] = (0,),
    ) -> bytes:
        seconds = LISTING_SECONDS if arguments[0] == "ls-files" else GIT_SECONDS
        env = {**self._env, **(env or {}), **({"GIT_WORK_TREE": within} if within else {})}
        done = _run([*self._options, *arguments], within or self.root, env, feed, seconds)
        if done.returncode not in fine:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise LullError(f"git {arguments[0]} failed: {cause or f'status {done.returncode}'}")
        return done.stdout

    def _prepare(self) -> None:
        if self.root in self._excluded:
            raise Unavailable("this folder is Lull's own data folder")
        if not (self._git_dir / "HEAD").exists():
            shutil.rmtree(self._git_dir, ignore_errors=True)
            env = {name: value for name, value in self._env.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
            made = _run(["init", "--quiet", "--bare", "--template=", str(self._git_dir)], self.folder, env)
            if made.returncode:  # a full disk, perhaps, so the next checkpoint tries again
                shutil.rmtree(self._git_dir, ignore_errors=True)
                raise LullError(f"git init failed: {made.stderr.decode(errors='replace').strip()}")
        # All that is taken from the user's own git set-up is what it ignores.
        asked = self._user_env | {name: os.environ[name] for name in ["GIT_CONFIG_GLOBAL"] if name in os.environ}
        everywhere = _run(["config", "--path", "core.excludesFile"], self.root, asked).stdout.rstrip(b"\n")
        here = _run(["rev-parse", "--git-path", "info/exclude"], self.root, asked).stdout.rstrip(b"\n")
        excludes = b""
        with suppress(OSError):
            excludes = (self.root / os.fsdecode(here)).read_bytes()
        for path in self._excluded:
            if path.is_relative_to(self.root):
                name = "".join(f"\\{c}" if c in "*?[\\ " else c for c in str(path.relative_to(self.root)))
                excludes += b"\n/" + os.fsencode(name)
        (self._git_dir / "info").mkdir(exist_ok=True)
        (self._git_dir / "info" / "exclude").write_bytes(excludes + b"\n")
        (self._git_dir / "info" / "attributes").write_text(_ATTRIBUTES)
        settings = ["core.fsmonitor=false", "core.autocrlf=false", "core.quotePath=false", "core.protectNTFS=false"]
        settings += [f"core.hooksPath={os.devnull}", "core.bare=false"]
        settings += [f"core.excludesFile={os.fsdecode(everywhere)}"] if everywhere else []
        self._options = [word for setting in settings for word in ("-c", setting)]
        self._prepared, self._last = True, None

    def _list(self, *options: str) -> set[str]:
        return set(_split(self.git("ls-files", "-z", "--exclude-standard", *options)))

    def _changed_paths(self) -> set[str]:
        entered: set[str] = set()
        while True:
            paths = self._list("--modified", "--others")
            if not (nested := {path for path in paths if path.endswith("/")} - entered):
                return {path for path in paths if not path.endswith("/")}
            # git does not look into another repository unless the index has a file there. This one does not exist,
            # so the next listing has it as deleted.
            empty = Blob("100644", self.git("hash-object", "-w", "--stdin").decode().strip())
            self._update({f"{folder}.lull-checkpoint": empty for folder in nested})
            entered |= nested

    def _readable(self, paths: set[str]) -> set[str]:
        too_much = "ignore what is not source in .gitignore, or raise {} under [extensions.rewind] in the settings"
        present, size, folders = set(), 0, {}
        for path in paths:
            full = os.path.join(self.root, path)
            if (folder := os.path.dirname(full)) not in folders:
                folders[folder] = os.path.realpath(folder) == folder
            with suppress(OSError):
                mode = (status := os.lstat(full)).st_mode
                if folders[folder] and (stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and os.access(full, os.R_OK))):
                    present.add(path)
                    size += status.st_size
            if len(present) > (most := self._limits.max_files):
                raise Unavailable(f"{self.root} has over {most:,} files to save; {too_much.format('max_files')}")
            if size > (most := self._limits.max_megabytes) * 1_000_000:
                raise Unavailable(f"{self.root} has over {most:,} MB to save; {too_much.format('max_megabytes')}")
        return present

    def _update(self, files: Mapping[str, Blob | None], env: Mapping[str, str] | None = None) -> None:
        rows = (f"{' '.join(blob or ('0', _NO_FILE))}\t{path}" for path, blob in files.items())
        if files:
            self.git("update-index", "-z", "--index-info", feed=_joined(rows), env=env)

    def _index_state(self) -> object:
        with suppress(FileNotFoundError):
            status = os.stat(self._git_dir / "index")
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None


def clear_unused(data_dir: Path, seconds: float) -> None:
    """Frees the snapshots of projects in which nothing was recorded for that long."""
    for journal in data_dir.glob("*/journal.jsonl"):
        with suppress(OSError):  # which Timeout is too
            if journal.stat().st_mtime < time.time() - seconds and (journal.parent / "git").exists():
                with FileLock(journal.parent / "lock", timeout=0):
                    shutil.rmtree(journal.parent / "git")


def is_ignore_file(path: str) -> bool:
    return path.rpartition("/")[2] == ".gitignore"


def _run(
    arguments: list[str], cwd: str | Path, env: Mapping[str, str], feed: bytes = b"", seconds: int = GIT_SECONDS
) -> "subprocess.CompletedProcess[bytes]":
    try:
        argv = ["git", *arguments]
        return subprocess.run(
            argv, cwd=cwd, env=env, input=feed, capture_output=True, timeout=seconds, start_new_session=True
        )
    except FileNotFoundError as error:
        raise Unavailable("git is not installed" if error.filename == "git" else f"{cwd} is gone") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"looking through {cwd} takes over {seconds} s; start Lull in a smaller folder") from None


def _joined(rows: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(row) + b"\0" for row in rows)


def _split(data: bytes) -> list[str]:
    return [os.fsdecode(part) for part in data.split(b"\0")[:-1]]
