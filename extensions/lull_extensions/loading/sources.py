"""Finds the extensions to load, in load order."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from lull_runtime.immutable import immutable
from lull_runtime.system.decoding import decode_file
from lull_runtime.system.paths import Paths, project_root

Kind = Literal["core", "bundled", "package", "installed", "user", "project", "given"]
Given = str | os.PathLike[str] | Callable[[Any], object] | tuple[str, Callable[[Any], object]]
ENTRY_POINTS = "lull.extensions"
POLICY = "permissions"  # the bundled extension that `--no-extensions` leaves on, and that no other can replace
CORE = "core_commands"  # the bundled module that is set up once, in Lull's own name, and is not listed
BUNDLED = Path(__file__).parents[1] / "bundled"


@immutable
class Source:
    """Where an extension's code comes from: a path, an entry point or a function."""

    id: str
    kind: Kind
    path: Path | None = None  # its file or folder
    entry_point: str | None = None  # "module" or "module:function"
    setup: Callable[[Any], object] | None = None
    problem: str | None = None  # why it cannot be loaded


def reference_path() -> Path:
    """The extension reference: beside the code in a wheel, under docs/ in a checkout."""
    shipped = Path(__file__).parents[1] / "docs" / "extensions.md"
    return shipped if shipped.exists() else Path(__file__).parents[3] / "docs" / "extensions.md"


def installed_dir(paths: Paths) -> Path:
    """Where `lull ext install` puts extensions."""
    return paths.data / "installed"


def packages_dir(paths: Paths) -> Path:
    """Where `lull ext install` puts distributions. Compiled ones fit one version of Python only."""
    return paths.data / "packages" / f"python{sys.version_info.major}.{sys.version_info.minor}"


def find_sources(
    paths: Paths, cwd: Path, given: Sequence[Given], *, trusted: bool, discover: bool, warnings: list[str] | None = None
) -> list[Source]:
    """List the extensions in load order. Without `discover`, only the permission policy and the given ones.

    `warnings` gets a line for each extension that is skipped because it is named like a test.
    """
    # Last on the path, so that an extension's dependency never replaces one of Lull's own.
    packages = packages_dir(paths)
    if packages.is_dir() and str(packages) not in sys.path:
        sys.path.append(str(packages))
    found = [source for source in _in_folder(BUNDLED, "bundled") if source.id != CORE]
    if discover:
        found += _entry_points()
        found += _in_folder(installed_dir(paths), "installed")
        found += _in_folder(paths.extensions, "user", warnings)
        if trusted:
            found += _in_folder(project_root(cwd) / ".lull" / "extensions", "project", warnings)
    else:
        found = [source for source in found if source.id == POLICY]
    found += [given_source(item, cwd) for item in given]
    return _without_repeats(found)


def package_folders(sources: Sequence[Source], name: str) -> list[Path]:
    """The folders of that name, such as "themes", in the extensions that are folders. It loads none of them."""
    return [source.path / name for source in sources if source.path and os.path.isdir(source.path / name)]


def given_source(given: Given, cwd: Path) -> Source:
    """The source for an argument of `-e`, or an item of `open_session(extensions=...)`."""
    if isinstance(given, tuple):
        name, setup = given
        return Source(name, "given", setup=setup)
    if callable(given):
        name = getattr(given, "__name__", "extension")
        if name == "setup":
            name = (given.__module__ or "extension").rpartition(".")[2]
        return Source(name, "given", setup=given)
    path = Path(os.path.abspath(cwd / os.path.expanduser(given)))
    if path.name == "__init__.py":
        path = path.parent
    source = _at(path, "given")
    if source:
        return source
    problem = "is neither a .py file nor a folder with __init__.py" if path.exists() else "does not exist"
    return Source(path.stem, "given", path, problem=f"{path} {problem}")


def _without_repeats(sources: list[Source]) -> list[Source]:
    """A file that is found twice, as through a link or also with `-e`, loads once."""
    seen: list[Path | Source] = []
    kept = []
    for source in sources:
        place = source.path.resolve() if source.path else source
        if place not in seen:
            seen.append(place)
            kept.append(source)
    return kept


def _in_folder(folder: Path, kind: Kind, warnings: list[str] | None = None) -> Iterator[Source]:
    """The extensions in a folder, and what looks as if it was meant to be one."""
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        yield Source(folder.name, kind, folder, problem=f"cannot read {folder}: {error.strerror}")
        return
    for name in names:
        if warnings is not None and name.startswith("test_") and _takes_pi(folder / name):
            warnings.append(f'{folder / name}: not loaded, as a name that starts with "test_" is for tests; rename it')
        if name.startswith((".", "_", "test_", "conftest.")):
            continue
        path = folder / name
        source = _at(path, kind)
        if source:
            yield source
        elif path.suffix == ".py" or (name != "tests" and any(path.glob("*.py"))):
            problem = "it needs an __init__.py with setup(pi)" if path.is_dir() else "it is not a file that can be read"
            yield Source(path.stem, kind, path, problem=f"{path}: {problem}")


def _takes_pi(path: Path) -> bool:
    """Whether a Python file or a package defines a `setup` with a parameter, unlike the `setup()` of a test."""
    file = path if path.suffix.lower() == ".py" else path / "__init__.py"
    with suppress(OSError):
        if file.is_file():
            return re.search(r"(?m)^(async )?def setup\(\s*\w", decode_file(file).text) is not None
    return False


def _at(path: Path, kind: Kind) -> Source | None:
    """The extension at a path, if that is a Python file or a package."""
    if path.suffix.lower() == ".py" and os.path.isfile(path):
        return Source(path.stem, kind, path)
    if os.path.isfile(path / "__init__.py"):
        return Source(path.name, kind, path)
    return None


def _entry_points() -> list[Source]:
    """The extensions that installed distributions declare."""
    if not any(map(_declares_extensions, sys.path)):  # importlib.metadata alone would add a tenth to start-up
        return []
    from importlib.metadata import entry_points

    points = sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name)
    return [Source(point.name, "package", entry_point=point.value) for point in points]


def _declares_extensions(folder: str) -> bool:
    with suppress(OSError):
        for name in os.listdir(folder or "."):
            if name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                    if ENTRY_POINTS.encode() in file.read():
                        return True
    return False
