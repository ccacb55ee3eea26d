"""Snapshots of a project, as trees in a git repository of our own. Every method blocks: call it in a thread."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from lull import LullError, ProgramNotFoundError, ProgramResult, file_lock, format_duration, format_size, run_program

LISTING_SECONDS = 10
GIT_SECONDS = 120
FILE_MODE = "100644"
EXECUTABLE_MODE = "100755"
LINK_MODE = "120000"
# Whatever the project's .gitattributes say, bytes are kept as they are.
_ATTRIBUTES = "* -text -eol -crlf -filter -ident -working-tree-encoding !diff\n"
_GIT_SETTINGS = (
    "core.fsmonitor=false",
    "core.autocrlf=false",
    "core.quotePath=false",
    "core.protectNTFS=false",
    f"core.hooksPath={os.devnull}",
    "core.bare=false",
)
_NO_FILE = "0" * 40
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"  # git knows it without storing it


class Blob(NamedTuple):
    """One version of a file: its git mode, and the id of its content."""

    mode: str
    id: str


class FileChange(NamedTuple):
    """A file before and after a change. `None` means that it does not exist."""

    old: Blob | None
    new: Blob | None


class Limits(NamedTuple):
    """The most that one snapshot may have to save."""

    max_files: int
    max_megabytes: int


class _CachedSnapshot(NamedTuple):
    index_state: object
    tree: str


class CheckpointsUnavailable(LullError):
    """There can be no checkpoints here, and trying again would only cost time."""


def folder_for(data_dir: Path, root: Path) -> Path:
    """The folder that holds the snapshots and the journal of the project at `root`."""
    return data_dir / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


class SnapshotStore:
    """The snapshots of the project at `root`, each known by the id of its git tree. Use it inside `locked()`."""

    def __init__(self, folder: Path, root: Path, excluded: Iterable[Path], limits: Limits) -> None:
        self.folder = folder
        self.root = root
        self._git_dir = folder / "git"
        self._excluded = [Path(os.path.realpath(path)) for path in excluded]
        self._limits = limits
        self._prepared = False
        self._git_options: list[str] = []
        self._last: _CachedSnapshot | None = None
        self._user_env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        self._env = {
            **self._user_env,
            "GIT_DIR": str(self._git_dir),
            "GIT_WORK_TREE": str(root),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "LC_ALL": "C",
        }

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other Lull processes in this project out of the store, and create it if necessary. Not reentrant."""
        try:
            with file_lock(self.folder / "lock", timeout=GIT_SECONDS):
                if not (self._prepared and self._repository_exists()):
                    self._prepare()
                yield
        except TimeoutError:
            raise LullError(f"another Lull keeps {self.folder} locked; end it, then try again") from None
        except OSError as error:
            raise LullError(f"{error.filename or self.folder}: {error.strerror}") from error

    def snapshot(self) -> str:
        """Save every file that is not ignored, and return the tree."""
        (self._git_dir / "index.lock").unlink(missing_ok=True)  # left by a process that was killed
        changed = self._changed_paths()
        if self._last and not changed and self._last.index_state == self._index_state():
            return self._last.tree
        savable = self._savable(changed)
        self._remove_from_index(changed - savable)
        if savable:
            self.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=_join_nul(savable))
        if self._last is None or any(map(is_ignore_file, changed)):
            self._remove_from_index(self._list_files("--cached", "--ignored"))
        tree = self.git("write-tree").decode().strip()
        self._last = _CachedSnapshot(self._index_state(), tree)
        return tree

    def holds(self, path: Path) -> bool:
        """Whether the last snapshot has this file."""
        return path.is_relative_to(self.root) and str(path.relative_to(self.root)) in self._list_files("--cached")

    def files(self, tree: str) -> dict[str, Blob]:
        """Every file of a snapshot, by path."""
        files = {}
        for row in _split_nul(self.git("ls-tree", "-r", "-z", tree)):
            header, path = row.split("\t", 1)
            mode, _, blob_id = header.split()
            files[path] = Blob(mode, blob_id)
        return files

    def changes(self, before: str, after: str) -> dict[str, FileChange]:
        """The files that differ between two snapshots, by path."""
        fields = _split_nul(self.git("diff-tree", "-r", "-z", "--no-renames", before, after))
        changes = {}
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = header.removeprefix(":").split()
            old = None if old_id == _NO_FILE else Blob(old_mode, old_id)
            new = None if new_id == _NO_FILE else Blob(new_mode, new_id)
            changes[path] = FileChange(old, new)
        return changes

    def tree_with(self, tree: str, files: Mapping[str, Blob | None]) -> str:
        """Make a snapshot that is `tree` with these files replaced, or removed where they are `None`."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.git("read-tree", tree, env=env)
            self._update_index(files, env)
            return self.git("write-tree", env=env).decode().strip()

    def ignored(self, paths: Iterable[str], ignore_files: Mapping[str, Blob]) -> set[str]:
        """Those of `paths` that would be ignored if these were the project's .gitignore files."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            for name, content in self.contents(ignore_files):
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            asked = _join_nul(f"./{path}" for path in paths)  # a leading colon would be read as pathspec magic
            found = self.git(
                "check-ignore", "--no-index", "-z", "--stdin", input=asked, work_tree=scratch, ok_statuses=(0, 1)
            )
        return {path.removeprefix("./") for path in _split_nul(found)}

    def contents(self, files: Mapping[str, Blob]) -> Iterator[tuple[str, bytes]]:
        """Each file's path and bytes."""
        ids = "".join(f"{blob.id}\n" for blob in files.values())
        data = self.git("cat-file", "--batch", input=ids.encode())
        # For each id, git prints "ID blob SIZE" or "ID missing" on one line, then the content and a line break.
        header_start = 0
        for path in files:
            start = data.index(b"\n", header_start) + 1
            size = data[header_start:start].split()[-1]
            if not size.isdigit():
                raise LullError(f"the checkpoint of {path} is missing from {self.folder}")
            end = start + int(size)
            yield path, data[start:end]
            header_start = end + 1

    def keep_only(self, trees: Iterable[str]) -> None:
        """Free all other snapshots, but nothing from the last day: another process may be about to record it."""
        rows = "".join(f"040000 tree {tree}\t{tree}\n" for tree in set(trees) if self.has(tree))
        tree_of_trees = self.git("mktree", input=rows.encode()).decode().strip()
        self.git("prune", "--expire=1.day.ago", tree_of_trees)

    def has(self, tree: str) -> bool:
        """Whether the snapshot is still stored."""
        return tree == _EMPTY_TREE or (self._git_dir / "objects" / tree[:2] / tree[2:]).exists()

    def git(
        self,
        *arguments: str,
        input: bytes = b"",
        env: Mapping[str, str] | None = None,
        work_tree: str | None = None,
        ok_statuses: tuple[int, ...] = (0,),
    ) -> bytes:
        """Run a git command on the store, and return its output. `env` adds variables. Raises `LullError`."""
        seconds = LISTING_SECONDS if arguments[0] == "ls-files" else GIT_SECONDS
        folder = work_tree or str(self.root)
        whole_env = {**self._env, **(env or {}), "GIT_WORK_TREE": folder}
        result = _run_git([*self._git_options, *arguments], folder, whole_env, input, seconds)
        if result.status not in ok_statuses:
            last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            cause = last_line or f"status {result.status}"
            raise LullError(f"git {arguments[0]} failed: {cause}")
        return result.stdout

    def _repository_exists(self) -> bool:
        return (self._git_dir / "HEAD").exists()

    def _prepare(self) -> None:
        """Create the repository if necessary, and make it ignore what the user's own git ignores."""
        if self.root in self._excluded:
            raise CheckpointsUnavailable("this folder is Lull's own data folder")
        if not self._repository_exists():
            self._create_repository()
        settings = list(_GIT_SETTINGS)
        global_ignore_file = self._ask_users_git("config", "--path", "core.excludesFile")
        if global_ignore_file:
            settings.append(f"core.excludesFile={global_ignore_file}")
        self._git_options = []
        for setting in settings:
            self._git_options += ["-c", setting]
        info = self._git_dir / "info"
        info.mkdir(exist_ok=True)
        (info / "exclude").write_bytes(self._exclude_patterns())
        (info / "attributes").write_text(_ATTRIBUTES)
        self._prepared = True
        self._last = None

    def _create_repository(self) -> None:
        shutil.rmtree(self._git_dir, ignore_errors=True)
        env = {name: value for name, value in self._env.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        result = _run_git(["init", "--quiet", "--bare", "--template=", str(self._git_dir)], self.folder, env)
        if not result.ok:  # a full disk, perhaps, so the next checkpoint tries again
            shutil.rmtree(self._git_dir, ignore_errors=True)
            raise LullError(f"git init failed: {result.stderr.decode(errors='replace').strip()}")

    def _ask_users_git(self, *arguments: str) -> str:
        """Run git with the user's own configuration and repository. A failure gives no output."""
        env = dict(self._user_env)
        if "GIT_CONFIG_GLOBAL" in os.environ:
            env["GIT_CONFIG_GLOBAL"] = os.environ["GIT_CONFIG_GLOBAL"]
        output = _run_git(list(arguments), self.root, env).stdout
        return os.fsdecode(output.rstrip(b"\n"))

    def _exclude_patterns(self) -> bytes:
        """The project's .git/info/exclude, and a line for each of Lull's own paths inside the project."""
        users_file = self.root / self._ask_users_git("rev-parse", "--git-path", "info/exclude")
        patterns = b""
        with suppress(OSError):
            patterns = users_file.read_bytes()
        for path in self._excluded:
            if path.is_relative_to(self.root):
                escaped = re.sub(r"[*?[\\ ]", r"\\\g<0>", str(path.relative_to(self.root)))
                patterns += b"\n/" + os.fsencode(escaped)
        return patterns + b"\n"

    def _list_files(self, *options: str) -> set[str]:
        return set(_split_nul(self.git("ls-files", "-z", "--exclude-standard", *options)))

    def _changed_paths(self) -> set[str]:
        """The files that are new, changed or deleted since the last snapshot, in nested repositories too."""
        entered: set[str] = set()
        while True:
            paths = self._list_files("--modified", "--others")
            repositories = {path for path in paths if path.endswith("/")}
            unentered = repositories - entered
            if not unentered:
                return paths - repositories
            # git does not look into another repository unless the index has a file there. This one does not exist,
            # so the next listing has it as deleted.
            empty = Blob(FILE_MODE, self.git("hash-object", "-w", "--stdin").decode().strip())
            self._update_index({f"{folder}.lull-checkpoint": empty for folder in unentered})
            entered |= unentered

    def _savable(self, paths: set[str]) -> set[str]:
        """The links and readable files among `paths`. Raises `CheckpointsUnavailable` past a limit."""
        max_files = self._limits.max_files
        max_bytes = self._limits.max_megabytes * 1_000_000
        savable = set()
        total_bytes = 0
        is_real_folder: dict[str, bool] = {}
        for path in paths:
            full = os.path.join(self.root, path)
            folder = os.path.dirname(full)
            if folder not in is_real_folder:
                is_real_folder[folder] = os.path.realpath(folder) == folder
            if not is_real_folder[folder]:
                continue  # git refuses a path that leads through a link
            try:
                status = os.lstat(full)
            except OSError:
                continue
            is_readable_file = stat.S_ISREG(status.st_mode) and os.access(full, os.R_OK)
            if is_readable_file or stat.S_ISLNK(status.st_mode):
                savable.add(path)
                total_bytes += status.st_size
            if len(savable) > max_files:
                raise self._too_much(f"{max_files:,} files", "max_files")
            if total_bytes > max_bytes:
                raise self._too_much(format_size(max_bytes), "max_megabytes")
        return savable

    def _too_much(self, amount: str, setting: str) -> CheckpointsUnavailable:
        return CheckpointsUnavailable(
            f"{self.root} has over {amount} to save; ignore what is not source in .gitignore, "
            f"or raise {setting} under [extensions.rewind] in the settings"
        )

    def _remove_from_index(self, paths: Iterable[str]) -> None:
        self._update_index(dict.fromkeys(paths))

    def _update_index(self, files: Mapping[str, Blob | None], env: Mapping[str, str] | None = None) -> None:
        rows = []
        for path, blob in files.items():
            if blob is None:
                rows.append(f"0 {_NO_FILE}\t{path}")
            else:
                rows.append(f"{blob.mode} {blob.id}\t{path}")
        if rows:
            self.git("update-index", "-z", "--index-info", input=_join_nul(rows), env=env)

    def _index_state(self) -> object:
        """A value that changes whenever any process writes the index."""
        with suppress(FileNotFoundError):
            status = os.stat(self._git_dir / "index")
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None


def clear_unused(data_dir: Path, seconds: float) -> None:
    """Free the snapshots of projects in which nothing was recorded for that long."""
    for journal in data_dir.glob("*/journal.jsonl"):
        with suppress(OSError):  # TimeoutError too, for a store that is in use
            if journal.stat().st_mtime < time.time() - seconds and (journal.parent / "git").exists():
                with file_lock(journal.parent / "lock", timeout=0):
                    shutil.rmtree(journal.parent / "git")


def is_ignore_file(path: str) -> bool:
    """Whether the path is that of a .gitignore."""
    return os.path.basename(path) == ".gitignore"


def _run_git(
    arguments: list[str], cwd: str | Path, env: Mapping[str, str], input: bytes = b"", seconds: int = GIT_SECONDS
) -> ProgramResult:
    try:
        result = run_program(["git", *arguments], cwd=cwd, env=env, input=input, timeout=seconds)
    except ProgramNotFoundError:
        raise CheckpointsUnavailable("git is not installed") from None
    except FileNotFoundError:
        raise CheckpointsUnavailable(f"{cwd} is gone") from None
    if result.timed_out:
        limit = format_duration(seconds, whole=True)
        raise CheckpointsUnavailable(f"looking through {cwd} takes over {limit}; start Lull in a smaller folder")
    return result


def _join_nul(rows: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(row) + b"\0" for row in rows)


def _split_nul(data: bytes) -> list[str]:
    return [os.fsdecode(part) for part in data.split(b"\0")[:-1]]
