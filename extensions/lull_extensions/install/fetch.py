"""Works out what a path, a git URL or a package name is, and what it needs."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lull_extensions.install.installed import canonical
from lull_extensions.install.pip import NOT_OURS, OURS, STRANGER, without_passwords
from lull_extensions.install.programs import run_program
from lull_extensions.loading.sources import ENTRY_POINTS
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system import files

_ARCHIVES = (".whl", ".tar.gz", ".zip")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*)\s*(\[[\w\s,.-]*\])?\s*([<>=!~;@(].*)?")
_URL = re.compile(r"(git\+)?((?:https?|ssh|git|file)://(?!-)\S+|\w[\w.-]*@\w[\w.-]*:(?!-)\S+)")
_HEADER = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Loose:
    """A file or a package folder that is the extension as it stands."""

    path: Path
    needs: list[str] = field(default_factory=list)
    python: str | None = None

    @property
    def id(self) -> str:
        return self.path.name if self.path.is_dir() else self.path.stem


@dataclass(frozen=True)
class Project:
    """Something for an installer."""

    requirement: str
    extras: str = ""


def fetch(source: str, scratch: Path) -> tuple[Loose | Project, str]:
    """With how to name the source later."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if source.strip() and os.path.exists(path):
        return at_path(path), str(path)
    source = source.strip()
    if url := _URL.fullmatch(source):
        archive = not url[1] and source.partition("#")[0].endswith(_ARCHIVES)
        return Project(source) if archive else at_path(_clone(url[2], scratch)), without_passwords(source)
    named = _REQUIREMENT.fullmatch(source)
    if not named or (not named[3] and source.endswith((".py", *_ARCHIVES))):
        raise SetupError(f'"{without_passwords(source)}" is no existing path, git URL or package name')
    if canonical(named[1]) in (STRANGER, OURS):
        raise SetupError(f"{named[1]} is no extension: {NOT_OURS}, and is installed already")
    return Project(source, named[2] or ""), without_passwords(source)


def at_path(path: Path) -> Loose | Project:
    path = path.parent if path.name == "__init__.py" else path
    if not path.is_dir():
        if path.name.endswith(_ARCHIVES):
            return Project(str(path))
        if path.suffix.lower() != ".py":
            raise SetupError(f"{path} is neither a .py file, a folder nor a built package")
        return _loose(path, path, {})
    manifest = path / "pyproject.toml"
    document = _toml(files.read_text(manifest), str(manifest)) if manifest.exists() else {}
    project = document["project"] if isinstance(document.get("project"), dict) else {}
    declaring = (path / name for name in ("pyproject.toml", "setup.cfg", "setup.py"))
    if any(file.is_file() and ENTRY_POINTS in files.read_text(file) for file in declaring):
        return Project(str(path))
    if (path / "__init__.py").is_file():
        return _loose(path, path / "__init__.py", project)
    inner = [*path.glob("*.py"), *path.glob("*/__init__.py"), *path.glob("src/*/__init__.py")]
    found = [file for file in inner if re.search(r"^(async )?def setup\(", files.read_text(file), re.MULTILINE)]
    found = [file for file in found if not file.name.startswith(("test_", "conftest."))]
    if len(found) == 1:
        return _loose(found[0].parent if found[0].name == "__init__.py" else found[0], found[0], project)
    if found:
        raise SetupError(f"{path.name} holds {len(found)} extensions; give the path of one, such as {min(found).name}")
    raise SetupError(f'{path.name} holds no extension: no setup(pi), and no "{ENTRY_POINTS}" entry point')


def _loose(path: Path, main: Path, project: dict[str, Any]) -> Loose:
    text, where = files.read_text(main), f"the script header of {main.name}"
    if (header := _HEADER.search(text)) is None and re.search(r"^# /// script\s*$", text, re.MULTILINE):
        raise SetupError(f'{where} does not end; start each of its lines with "# ", and close it with "# ///"')
    needs: list[str] = []
    python = None
    script = _toml(re.sub(r"(?m)^# ?", "", header[1]), where) if header else {}
    if unknown := script.keys() - {"dependencies", "requires-python", "tool"}:
        raise SetupError(f'{where} has the unknown key "{min(unknown)}"; use dependencies and requires-python')
    for table, place in ((project, "pyproject.toml"), (script, where)):
        if not isinstance(listed := table.get("dependencies", []), list):
            raise SetupError(f'{place}: dependencies must be a list, such as ["requests>=2"]')
        for need in listed:
            if not (isinstance(need, str) and _REQUIREMENT.fullmatch(need.strip())):
                raise SetupError(f'{place}: "{need}" is no requirement; write one such as "requests>=2"')
        needs, python = needs + listed, table.get("requires-python", python)
    return Loose(path, needs, str(python) if python else None)


def _clone(url: str, scratch: Path) -> Path:
    parts = re.fullmatch(r"(\w+://[^/]*/|[^:]*:)([^@#]*)(?:[@#](.*))?", url)
    name = re.sub(r"(/?\.git)?/*$", "", parts[2]).rpartition("/")[2] if parts else ""
    if not (parts and re.fullmatch(r"\w[\w.-]*", name) and re.fullmatch(r"(\w[\w./+-]*)?", ref := parts[3] or "")):
        raise SetupError(f"{without_passwords(url)} names no repository; write URL, or URL@BRANCH, @TAG or @COMMIT")
    (folder := scratch / "clone" / name).mkdir(parents=True)
    steps = [["clone", "--quiet", *([] if ref else ["--depth", "1"]), "--", parts[1] + parts[2], "."]]
    steps += [["checkout", "--quiet", ref, "--"]] if ref else []
    for step in steps:
        status, output = run_program(["git", *step], folder, may_ask=True)
        if status != 0:
            cause = " ".join(without_passwords(output).replace("fatal: ", "").split())[:400]
            raise LullError(f"git could not fetch {without_passwords(url)}: {cause}")
    return folder


def _toml(text: str, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{where} is not valid TOML: {error}") from None
