"""Works out what a path, a git URL or a package name stands for, and which dependencies it declares."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from lull_extensions.install.clone import clone
from lull_extensions.install.pip import LULL_PACKAGE, NOT_LULL, UNRELATED_PACKAGE, without_passwords
from lull_extensions.install.plugins import is_plugin, plugin_as_package
from lull_extensions.loading.sources import ENTRY_POINTS
from lull_runtime.errors import SetupError
from lull_runtime.immutable import immutable
from lull_runtime.system.decoding import decode_file

Table = dict[str, Any]

_ARCHIVES = (".whl", ".tar.gz", ".zip")
# Neither form may go on with "-", which git or ssh would take for an option.
_URL = re.compile(r"(?P<git>git\+)?(?P<url>(?:https?|ssh|git|file)://(?!-)\S+|\w[\w.-]*@\w[\w.-]*:(?!-)\S+)")
_SCRIPT_HEADER = re.compile(r"^# /// script[ \t]*\n(?P<lines>(?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_SCRIPT_HEADER_START = re.compile(r"^# /// script\s*$", re.MULTILINE)
_SETUP_FUNCTION = re.compile(r"^(async )?def setup\(", re.MULTILINE)


@immutable
class PlainExtension:
    """A `.py` file, or a folder with `__init__.py`, that is installed by copying it."""

    path: Path
    requirements: list[str]
    requires_python: str | None

    @property
    def id(self) -> str:
        """The id under which it loads."""
        return self.path.name if self.path.is_dir() else self.path.stem


@immutable
class Package:
    """A Python package, or a project that builds one, that is installed with pip."""

    requirement: str  # what to ask pip for: a requirement, a URL or a path
    extras: tuple[str, ...] = ()


def fetch(source: str, scratch: Path) -> tuple[PlainExtension | Package, str]:
    """Find what `source` names, cloning a repository into `scratch`. Returns it and the source to record."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if source.strip() and os.path.exists(path):
        return _inspect_source(path, scratch), str(path)

    source = source.strip()
    origin = without_passwords(source)
    url = _URL.fullmatch(source)
    if url is None:
        return _named_package(source), origin
    if not url["git"] and source.partition("#")[0].endswith(_ARCHIVES):
        return Package(source), origin
    return _inspect_source(clone(url["url"], scratch / "clone"), scratch), origin


def _inspect_source(path: Path, scratch: Path) -> PlainExtension | Package:
    """A folder that is both a Lull extension and a plugin is installed as the extension."""
    if is_plugin(path) and not (_declares_entry_point(path) or _holds_setup(path / "__init__.py")):
        return PlainExtension(plugin_as_package(path, scratch), [], None)
    return inspect_path(path)


def _holds_setup(file: Path) -> bool:
    return file.is_file() and _defines_setup(file)


def _declares_entry_point(folder: Path) -> bool:
    files = [folder / name for name in ("pyproject.toml", "setup.cfg", "setup.py")]
    return any(file.is_file() and ENTRY_POINTS in decode_file(file).text for file in files)


def inspect_path(path: Path) -> PlainExtension | Package:
    """Find the one extension in a file or a folder. Raises `SetupError` if there is none, or several."""
    if path.name == "__init__.py":
        path = path.parent
    if path.is_dir():
        return _inspect_folder(path)
    if path.name.endswith(_ARCHIVES):
        return Package(str(path))
    if path.suffix.lower() != ".py":
        raise SetupError(f"{path} is neither a .py file, a folder nor a built package")
    return _plain_extension(path, project={})


def _named_package(source: str) -> Package:
    requirement = _parse_requirement(source)
    # "missing.py" is a valid package name, but it was meant as a file.
    if requirement is None or (requirement.name == source and source.endswith((".py", *_ARCHIVES))):
        raise SetupError(f'"{without_passwords(source)}" is no existing path, git URL or package name')
    if canonicalize_name(requirement.name) in (UNRELATED_PACKAGE, LULL_PACKAGE):
        raise SetupError(f"{requirement.name} is no extension: {NOT_LULL}, and is installed already")
    return Package(source, tuple(sorted(requirement.extras)))


def _inspect_folder(folder: Path) -> PlainExtension | Package:
    project = _project_table(folder / "pyproject.toml")
    if _declares_entry_point(folder):
        return Package(str(folder))
    if (folder / "__init__.py").is_file():
        return _plain_extension(folder / "__init__.py", project)

    candidates = [*folder.glob("*.py"), *folder.glob("*/__init__.py"), *folder.glob("src/*/__init__.py")]
    found = [file for file in candidates if _defines_setup(file)]
    if not found:
        raise SetupError(f'{folder.name} holds no extension: no setup(pi), and no "{ENTRY_POINTS}" entry point')
    if len(found) > 1:
        example = min(found).relative_to(folder)
        raise SetupError(f"{folder.name} holds {len(found)} extensions; give the path of one, such as {example}")
    return _plain_extension(found[0], project)


def _defines_setup(file: Path) -> bool:
    if file.name.startswith(("test_", "conftest.")):
        return False
    return _SETUP_FUNCTION.search(decode_file(file).text) is not None


def _project_table(pyproject: Path) -> Table:
    """The `[project]` table of a `pyproject.toml`; empty if either is missing."""
    if not pyproject.exists():
        return {}
    project = _parse_toml(decode_file(pyproject).text, str(pyproject)).get("project")
    return project if isinstance(project, dict) else {}


def _plain_extension(main_file: Path, project: Table) -> PlainExtension:
    """The extension whose `setup` is in `main_file`, with the needs of its script header and of its project."""
    header_name = f"the script header of {main_file.name}"
    header = _script_header(decode_file(main_file).text, header_name)
    requirements = _dependencies(project, "pyproject.toml") + _dependencies(header, header_name)
    python = header.get("requires-python", project.get("requires-python"))
    path = main_file.parent if main_file.name == "__init__.py" else main_file
    return PlainExtension(path, requirements, str(python) if python else None)


def _script_header(code: str, where: str) -> Table:
    """The table in the code's PEP 723 comment; empty if it has none."""
    match = _SCRIPT_HEADER.search(code)
    if match is None:
        if _SCRIPT_HEADER_START.search(code):
            raise SetupError(f'{where} does not end; start each of its lines with "# ", and close it with "# ///"')
        return {}
    header = _parse_toml(re.sub(r"(?m)^# ?", "", match["lines"]), where)
    unknown = header.keys() - {"dependencies", "requires-python", "tool"}
    if unknown:
        raise SetupError(f'{where} has the unknown key "{min(unknown)}"; use dependencies and requires-python')
    return header


def _dependencies(table: Table, where: str) -> list[str]:
    dependencies = table.get("dependencies", [])
    if not isinstance(dependencies, list):
        raise SetupError(f'{where}: dependencies must be a list, such as ["requests>=2"]')
    for dependency in dependencies:
        if not isinstance(dependency, str) or _parse_requirement(dependency) is None:
            raise SetupError(f'{where}: "{dependency}" is no requirement; write one such as "requests>=2"')
    return dependencies


def _parse_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text.strip())
    except InvalidRequirement:
        return None


def _parse_toml(text: str, where: str) -> Table:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{where} is not valid TOML: {error}") from None
