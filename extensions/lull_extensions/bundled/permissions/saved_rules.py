"""The allow rules that hold in one project. They are stored with the user, so a repository cannot bring its own."""

import json
import os
from pathlib import Path

from lull import LullError, file_lock, in_main_checkout, read_json, save_file

_VERSION = 1


class ProjectRules:
    """One project's entry in `project-rules.json`. Its methods raise LullError if the file cannot be used."""

    def __init__(self, data_dir: Path, root: Path) -> None:
        self.path = data_dir / "project-rules.json"
        self._project = str(in_main_checkout(root))

    def read(self) -> list[str]:
        """The rules, as they are written."""
        return self._read_all().get(self._project, [])

    def add(self, texts: list[str]) -> None:
        """Save more rules."""
        self._update(texts, keep=True)

    def clear(self) -> None:
        """Delete this project's rules."""
        self._update([], keep=False)

    def _update(self, texts: list[str], *, keep: bool) -> None:
        try:
            with file_lock(self.path.with_suffix(".lock")):
                projects = self._read_all()
                earlier = projects.pop(self._project, [])
                if keep:
                    projects[self._project] = list(dict.fromkeys([*earlier, *texts]))
                save_file(self.path, json.dumps({"version": _VERSION, "allow": projects}, indent=2).encode())
        except OSError as error:
            raise LullError(f"cannot write {self.path}: {error}") from error

    def _read_all(self) -> dict[str, list[str]]:
        if not os.path.lexists(self.path):
            return {}
        match read_json(self.path):
            case {"version": 1, "allow": dict(projects)} if all(isinstance(one, list) for one in projects.values()):
                return projects
        raise LullError(f"cannot read {self.path}: it is not of version {_VERSION} of its format")
