"""Reads, layers and saves `settings.toml`."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lull_runtime.config.checking import Fault, Keys, build, check, dotted
from lull_runtime.config.settings import Settings
from lull_runtime.errors import SetupError
from lull_runtime.system.files import locked, read_text, write_whole
from lull_runtime.system.paths import Paths, project_root

Table = dict[str, Any]

_USER_ONLY = ("trusted_extensions", "trusted_projects")
_KEY = r"""(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')"""
_DEFINITION = re.compile(rf"\s*(\[*)\s*({_KEY}(?:\s*\.\s*{_KEY})*)\s*[=\]]")


class SettingsFile:
    """The user's settings with a trusted project's laid over them. Only the user's file is ever written."""

    def __init__(self, paths: Paths, cwd: Path) -> None:
        self._path = paths.settings
        self._root = project_root(cwd)
        self._trusted: bool | None = None
        self.current = Settings()
        self.problems: list[str] = []
        self.trust: bool | None = None  # the stored decision for this project

    def load(self, trusted: bool | None = None) -> Settings:
        """Read the files again. What is wrong goes to `problems`. `trusted=None` follows the stored decision."""
        self._trusted, self.problems = trusted, []
        table = self._read(self._path, project=False)
        decisions = table.get("trusted_projects", {})
        self.trust = next((decisions[name] for name in self._names_of_project(decisions)), None)
        project = self._root / ".lull" / "settings.toml"
        if (self.trust if trusted is None else trusted) and os.path.realpath(project) != os.path.realpath(self._path):
            overlay = self._read(project, project=True)
            for name, provider in overlay.get("providers", {}).items():
                if "base_url" in provider:
                    provider["keyless"] = True
                    for secret in ("headers", "api_key_env"):
                        table.get("providers", {}).get(name, {}).pop(secret, None)
            table = _merge(table, overlay)
        settings: Settings = build(Settings, table)
        self.current = settings
        return settings

    def layer(self, *, project: bool) -> Table:
        """One file as it is now, unchecked. Raises SetupError."""
        path = self._root / ".lull" / "settings.toml" if project else self._path
        trusted = self.trust if self._trusted is None else self._trusted
        return _parse(path, _text(path), "") if trusted or not project else {}

    def save(self, keys: Sequence[str], value: object) -> None:
        """Set one key in the user's file, or delete it with None. Raises SetupError or StorageError."""
        with locked(self._path):
            text = _text(self._path)
            _parse(self._path, text, "; mend it, then try again")
            changed = _changed(text, tuple(keys), value)
            if changed != text:
                _, faults = check(_parse(self._path, changed, "; nothing was saved"))
                known = check(tomllib.loads(text))[1]
                for where, cause in faults:
                    if (where, cause) not in known or where[: len(keys)] == tuple(keys):
                        raise SetupError(cause)
                windows = bool(text) and b"\r\n" in self._path.read_bytes().replace(b"\0", b"")
                write_whole(self._path, (changed.replace("\n", "\r\n") if windows else changed).encode())
        self.load(self._trusted)

    def set_trust(self, trusted: bool) -> None:
        """Store the decision for this project, and follow it from now on."""
        name = next(iter(self._names_of_project(self.current.trusted_projects)), os.path.realpath(self._root))
        self.save(("trusted_projects", name), trusted)
        self.load()

    def _names_of_project(self, decisions: dict[str, bool]) -> list[str]:
        root = os.path.realpath(self._root)
        folders = {name: os.path.expanduser(name) for name in decisions if "\0" not in name}
        # A relative name would match whichever project Lull is started in.
        return [name for name, folder in folders.items() if os.path.isabs(folder) and os.path.realpath(folder) == root]

    def _read(self, path: Path, *, project: bool) -> Table:
        try:
            table, faults = check(_parse(path, text := _text(path), "; the file is ignored until that is mended"))
        except SetupError as error:
            self.problems.append(str(error))
            return {}
        if project:
            faults += _drop_user_only(table)
        if faults:
            lines = _lines(text)
            placed = [(next((lines[k[:n]] for n in range(len(k), 0, -1) if k[:n] in lines), 1), c) for k, c in faults]
            self.problems += [f"{path}:{line}: {cause}" for line, cause in sorted(placed)]
        return table


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise SetupError(f"{path}: could not be read: {error.strerror}") from error


def _parse(path: Path, text: str, way_out: str) -> Table:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause, _, place = str(error).partition(" (at ")
        number = int(found[1]) if (found := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        line = text.split("\n")[number - 1]
        if re.search("[“”‘’\u00a0]", line):
            cause += " (use straight quotes and plain spaces)"
        elif "\\" in line:
            cause += " (put text with backslashes in 'single quotes')"
        elif cause == "Invalid value":
            cause += ' (text needs "quotes"; true and false are lower case)'
        raise SetupError(f"{path}:{number}: not valid TOML: {cause[:1].lower()}{cause[1:]}{way_out}") from None


def _changed(text: str, keys: Keys, value: object) -> str:
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    if not keys:
        raise SetupError("no setting was named; give at least one key")
    try:
        document = tomlkit.parse(text)
        table: Any = document
        depth = 0
        while depth < len(keys) - 1 and isinstance(table.get(keys[depth]), dict):
            table, depth = table[keys[depth]], depth + 1
        if value is not None:
            for key in reversed(keys[depth + 1 :]):
                value = {key: value}
            table[keys[depth]] = value
        elif depth == len(keys) - 1 and keys[-1] in table:
            del table[keys[-1]]
        changed = tomlkit.dumps(document)
        changed.encode()
    except (TOMLKitError, TypeError, ValueError) as error:
        raise SetupError(f"{dotted(keys)} was not saved: TOML cannot hold that value ({error})") from error
    return changed


def _drop_user_only(table: Table) -> list[Fault]:
    dropped: list[Keys] = [(key,) for key in _USER_ONLY if table.pop(key, None) is not None]
    for name, provider in table.get("providers", {}).items():
        if provider.pop("api_key_env", None) is not None:
            dropped.append(("providers", name, "api_key_env"))
    return [(keys, f"a project cannot set {dotted(keys)}; move it to your own settings") for keys in dropped]


def _merge(base: Table, overlay: Table) -> Table:
    merged = dict(base)
    for key, value in overlay.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both else value
    return merged


def _lines(text: str) -> dict[Keys, int]:
    """Where each key and table first appears; `tomllib` keeps no positions."""
    lines: dict[Keys, int] = {}
    table: Keys = ()
    for number, line in enumerate(text.split("\n"), 1):
        if found := _DEFINITION.match(line):
            keys = tuple(key.strip("\"'") for key in re.findall(_KEY, found[2]))
            if found[1]:
                table = keys
            else:
                keys = table + keys
            for length in range(1, len(keys) + 1):
                lines.setdefault(keys[:length], number)
    return lines
