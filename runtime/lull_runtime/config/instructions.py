"""Finds the instruction files, such as AGENTS.md, that apply in a folder, and the files that they import."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lull_runtime.config.documents import entries_named, read_document
from lull_runtime.system.paths import Paths, project_root
from lull_runtime.system.secret_files import is_secret_path

_ONE_OF = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")  # of a folder, the first that has text is used
_PERSONAL = "CLAUDE.local.md"  # used as well
_CLAUDE_FOLDER = ".claude"
_MAX_IMPORT_DEPTH = 5
# Code is matched too, so that a decorator or a package's scope inside it is not taken for an import.
_CODE_OR_IMPORT = re.compile(
    r"^[ \t]*(?P<fence>```|~~~).*?(?:^[ \t]*(?P=fence)|\Z)|`[^`\n]*`|(?<![^\s(*])@(?P<path>(?:\\ |[^\s`])+)",
    re.DOTALL | re.MULTILINE,
)


class Instructions(NamedTuple):
    """The text of one instruction file."""

    path: Path
    text: str

    def for_model(self) -> str:
        """The text under a line that says where it is from."""
        return f"Instructions from {self.path}:\n\n{self.text}"


class InstructionReader:
    """Reads instruction files and their imports, each once. What is wrong is added to `problems`."""

    def __init__(self, root: Path, *, trusted: bool, already_read: tuple[Path, ...] = ()) -> None:
        self.problems: list[str] = []
        self._root = root
        self._trusted = trusted
        self._read = {os.path.realpath(path) for path in already_read}

    def of_user(self, config: Path) -> list[Instructions]:
        """The files in Lull's settings folder or, if it has none, those in `~/.claude`."""
        files = self._of_folder(config, within=None)
        return files or self._of_folder(Path(os.path.expanduser("~"), _CLAUDE_FOLDER), within=None)

    def of_project(self, folder: Path) -> list[Instructions]:
        """The files of a folder in the project, or above it."""
        if folder.is_relative_to(self._root):
            return self._of_folder(folder, within=self._root)
        return self._of_folder(folder, within=folder, owned_only=True)

    def _of_folder(self, folder: Path, *, within: Path | None, owned_only: bool = False) -> list[Instructions]:
        """Read a folder's instructions. Links and imports must not leave `within`; it is `None` for the user's own."""
        shared = []
        personal = []
        for entry in entries_named(folder, *_ONE_OF, _CLAUDE_FOLDER, _PERSONAL):
            name = entry.name.lower()
            if name == _PERSONAL.lower():
                personal.append(entry)
            elif name != _CLAUDE_FOLDER:
                shared.append(entry)
            elif folder != Path(os.path.expanduser("~")):  # that one is for `of_user` to choose
                shared += entries_named(entry, "CLAUDE.md")
        return [*self._first_of(shared, within, owned_only), *self._first_of(personal, within, owned_only)]

    def _first_of(self, paths: list[Path], within: Path | None, owned_only: bool) -> list[Instructions]:
        for path in paths:
            if os.path.realpath(path) in self._read:
                return []
            try:
                # Anyone can put a file into a shared parent such as /tmp.
                if owned_only and {path.lstat().st_uid, path.stat().st_uid} != {os.getuid()}:
                    raise OSError(0, "it is above the project and belongs to another user")
                text = self._read_file(path, within, "it links")
            except OSError as error:
                self.problems.append(f"{path}: not loaded: {error.strerror}")
                continue
            if text:
                file = Instructions(path, text)
                return [file, *self._imports_of(file, within, depth=1)]
        return []

    def _imports_of(self, file: Instructions, within: Path | None, depth: int) -> Iterator[Instructions]:
        for written in _imports_in(file.text):
            path = Path(os.path.normpath(file.path.parent / os.path.expanduser(written)))
            is_just_a_word = not os.path.isfile(path) and path.suffix.lower() != ".md"  # such as @name
            if is_just_a_word or os.path.realpath(path) in self._read:
                continue
            try:
                if depth > _MAX_IMPORT_DEPTH:
                    raise OSError(0, f"imports go at most {_MAX_IMPORT_DEPTH} files deep")
                text = self._read_file(path, None if self._trusted else within, "it leads")
            except OSError as error:
                self.problems.append(f"{file.path}: @{written} is not loaded: {error.strerror}")
                continue
            if text:
                imported = Instructions(path, text)
                yield imported
                yield from self._imports_of(imported, within, depth + 1)

    def _read_file(self, path: Path, within: Path | None, it_leads: str) -> str:
        """Instructions load without trust, so a cloned project must not get a private file sent to the model."""
        target = Path(os.path.realpath(path, strict=True))
        if is_secret_path(path) or is_secret_path(target) or target.name == "auth.json":  # the last holds Lull's keys
            raise OSError(0, "it may hold secrets")
        if target.suffix.lower() != ".md":
            leaves = within is not None and not target.is_relative_to(os.path.realpath(within))
            if leaves or ".git" in target.parts:
                raise OSError(0, f"{it_leads} out of the project to a file that is not Markdown")
        text = read_document(path, self.problems).strip()
        self._read.add(str(target))
        return text


def load_instructions(paths: Paths, cwd: Path, trusted: bool = False) -> tuple[list[Instructions], list[str]]:
    """Read the user's instructions, then those of each folder from the top of the disk down to `cwd`.

    Returns the files, and one line for each that could not be used in full.
    """
    reader = InstructionReader(project_root(cwd), trusted=trusted)
    files = reader.of_user(paths.config)
    for folder in reversed((cwd, *cwd.parents)):
        # A worktree inside its repository has copies of the files above it.
        known_texts = {file.text for file in files}
        files += [file for file in reader.of_project(folder) if file.text not in known_texts]
    return files, reader.problems


def _imports_in(text: str) -> list[str]:
    """The path of each `@path` outside code, less the punctuation after it."""
    written = [found["path"] for found in _CODE_OR_IMPORT.finditer(text) if found["path"]]
    paths = [path.partition("#")[0].rstrip(".,;:!?)*").replace("\\ ", " ") for path in written]
    return list(dict.fromkeys(paths))
