"""Finds the extensions to load, in load order."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lull_runtime.system.paths import Paths, project_root

Kind = Literal["core", "bundled", "package", "installed", "user", "project", "given"]
Given = str | os.PathLike[str] | Callable[[Any], object] | tuple[str, Callable[[Any], object]]
ENTRY_POINTS = "lull.extensions"
POLICY = "permissions"  # the bundled extension that `--no-extensions` leaves on, and that no other can replace
BUNDLED = Path(__file__).parents[1] / "bundled"


@dataclass(frozen=True)
class Source:
    id: str
    kind: Kind
    path: Path | None = None  # its file or folder
    entry_point: str | None = None  # "module" or "module:function"
    setup: Callable[[Any], object] | None = None
    problem: str | None = None  # why it cannot be loaded


def installed_dir(paths: Paths) -> Path:
    """Where `lull ext install` puts extensions."""
    return paths.data / "installed"


def packages_dir(paths: Paths) -> Path:
    """Where it puts distributions. Compiled ones fit one version of Python only."""
    return paths.data / "packages" / f"python{sys.version_info.major}.{sys.version_info.minor}"


def find_sources(paths: Paths, cwd: Path, given: Sequence[Given], *, trusted: bool, discover: bool) -> list[Source]:
    # Last on the path, so that an extension's dependency never replaces one of Lull's own.
    if packages_dir(paths).is_dir() and str(packages_dir(paths)) not in sys.path:
        sys.path.append(str(packages_dir(paths)))
    found = [source for source in _in_folder(BUNDLED, "bundled") if discover or source.id == POLICY]
    if discover:
        found += [
            *_entry_points(),
            *_in_folder(installed_dir(paths), "installed"),
            *_in_folder(paths.extensions, "user"),
        ]
        found += _in_folder(project_root(cwd) / ".lull" / "extensions", "project") if trusted else []
    found += [given_source(item, cwd) for item in given]
    places = [source.path.resolve() if source.path else source for source in found]
    return [source for at, source in enumerate(found) if places[at] not in places[:at]]


def given_source(given: Given, cwd: Path) -> Source:
    if isinstance(given, tuple):
        return Source(given[0], "given", setup=given[1])
    if callable(given):
        name, module = getattr(given, "__name__", "extension"), given.__module__ or "extension"
        return Source(module.rpartition(".")[2] if name == "setup" else name, "given", setup=given)
    path = Path(os.path.abspath(cwd / os.path.expanduser(given)))
    path = path.parent if path.name == "__init__.py" else path
    problem = (
        f"{path} is neither a .py file nor a folder with __init__.py" if path.exists() else f"{path} does not exist"
    )
    return _at(path, "given") or Source(path.stem, "given", path, problem=problem)


def _in_folder(folder: Path, kind: Kind) -> Iterator[Source]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        yield Source(folder.name, kind, folder, problem=f"cannot read {folder}: {error.strerror}")
        return
    for path in (folder / name for name in names if not name.startswith((".", "_", "test_", "conftest."))):
        if source := _at(path, kind):
            yield source
        elif path.suffix == ".py" or (path.name != "tests" and any(path.glob("*.py"))):
            problem = "it needs an __init__.py with setup(pi)" if path.is_dir() else "it is not a file that can be read"
            yield Source(path.stem, kind, path, problem=f"{path}: {problem}")


def _at(path: Path, kind: Kind) -> Source | None:
    if path.suffix.lower() == ".py" and os.path.isfile(path):
        return Source(path.stem, kind, path)
    return Source(path.name, kind, path) if os.path.isfile(path / "__init__.py") else None


def _entry_points() -> list[Source]:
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
