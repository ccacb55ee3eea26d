"""The path that a call is about, and the places that are guarded without any rule."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lull import LOADED_FROM_PROJECT, SECRETS_IN_HOME, LullError, is_secret_path, resolve_path, run_program_async

MAX_WALKED = 20_000  # files and folders, in one search for guarded ones
NOT_WALKED = (".git", "node_modules", ".venv", "__pycache__")
_PROTECTED = (".git", *LOADED_FROM_PROJECT)  # in any folder
_LULL_LOADS = ("extensions", "installed", "packages", "skills", "prompts", "sessions", "extension-data")
_LULL_READS = ("settings.toml", "hooks.json", "project-rules.json")


def fold(path: object) -> str:
    """The path as a file system sees it that ignores letter case and the form of accents."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def is_within(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def walk(folder: Path) -> Iterator[Path]:
    """The first files and folders below a folder. A folder comes right before what it holds."""

    def everything() -> Iterator[Path]:
        for parent, folders, files in os.walk(folder):
            folders[:] = [name for name in folders if name not in NOT_WALKED]
            yield Path(parent)
            yield from (Path(parent, name) for name in files)

    return islice(everything(), MAX_WALKED)


def _fold_real(path: str | Path) -> str:
    return fold(os.path.realpath(path))


def _why_protected(name: str) -> str:
    if name == ".mcp.json":
        return "It is .mcp.json, which names programs for Lull to start."
    return f"It is part of {name}."


@dataclass(frozen=True)
class Target:
    """The file or folder that a call is about."""

    real: Path  # with every link followed
    names: tuple[str, ...]  # the real path and the path as it was written, both folded

    @classmethod
    def resolve(cls, cwd: Path, text: str) -> "Target":
        """Look a path up on the disk, as the file tools do. Raises ToolError for text that cannot be a path."""
        real = resolve_path(cwd, text)
        expanded = os.path.expanduser(text.strip().removeprefix("@"))
        written = os.path.normpath(os.path.join(cwd, expanded))
        return cls(real, tuple({fold(real), fold(written)}))

    @classmethod
    def of_path(cls, path: Path) -> "Target":
        """Look an absolute path up on the disk."""
        real = os.path.realpath(path)
        return cls(Path(real), tuple({fold(real), fold(os.path.normpath(path))}))

    @classmethod
    def as_written(cls, cwd: Path, text: str) -> "Target":
        """Take a path without following links, such as one that a search has found."""
        path = os.path.normpath(os.path.join(cwd, text))
        return cls(Path(path), (fold(path),))


class GuardedPlaces:
    """Knows the files that may hold secrets, and those whose change asks first."""

    def __init__(self, root: Path, config: Path, data: Path) -> None:
        self._project = root
        self._root = fold(root)
        self._hooks: str | None = None
        self.known_secrets = [config / "auth.json", *(Path.home() / name for name in SECRETS_IN_HOME)]
        self._auth_file = _fold_real(config / "auth.json")
        self._home = _fold_real(os.path.expanduser("~"))
        # The project's own may be links to places of another name.
        self._protected_by_real_path = [(_fold_real(root / name), name) for name in _PROTECTED]
        self._lull_folders = {_fold_real(config), _fold_real(data)}
        self._lull_files: set[str] = set()
        for folder in (config, data):
            self._lull_files |= {_fold_real(folder / name) for name in (*_LULL_LOADS, *_LULL_READS)}

    async def find_hooks(self) -> None:
        """Ask git for `core.hooksPath`, which may name a folder of the project."""
        self._hooks = None
        if not os.path.lexists(self._project / ".git"):
            return
        try:
            found = await run_program_async(["git", "config", "--path", "core.hooksPath"], cwd=self._project)
        except (LullError, OSError):
            return  # without git, no hook runs
        folder = self._project / os.fsdecode(found.stdout).strip()
        if folder.name == "_":  # husky's, whose scripts run those of the folder above
            folder = folder.parent
        if not is_within(self._root, _fold_real(folder)):
            self._hooks = _fold_real(folder)

    def is_secret(self, target: Target) -> bool:
        """Whether its name says that it may hold secrets."""
        if target.real.name == ".env" and os.path.isdir(target.real):
            return False  # a virtual environment
        return any(name == self._auth_file or is_secret_path(name) for name in target.names)

    def why_protected(self, target: Target) -> str | None:
        """Why changing it asks first, or `None` if it does not."""
        for name in target.names:
            for real, known_as in self._protected_by_real_path:
                if f"/{known_as}/" in f"{name}/" or is_within(name, real):
                    return _why_protected(known_as)
            if self._hooks and is_within(name, self._hooks):
                return "It is one of git's hooks (core.hooksPath)."
            if self._belongs_to_lull(name):
                return "It is one of Lull's own files."
            if is_within(self._home, self._root) and name.startswith(f"{self._home}/."):
                return "It is part of your home folder's configuration."
        return None

    def _belongs_to_lull(self, name: str) -> bool:
        if any(is_within(name, path) for path in self._lull_files):
            return True
        for folder in self._lull_folders:
            # A project that merely lies in a folder named by LULL_HOME is no part of Lull.
            holds_project = folder != self._root and is_within(self._root, folder)
            if holds_project and is_within(name, self._root):
                continue
            if is_within(name, folder):
                return True
        return False
