"""What is installed in the data folder: the list `installed.json`, the copied extensions and their packages."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from lull_extensions.loading.sources import installed_dir, packages_dir
from lull_runtime.config.checking import check_config
from lull_runtime.errors import LullError, SetupError
from lull_runtime.immutable import immutable
from lull_runtime.system import files, locks
from lull_runtime.system.decoding import decode_file
from lull_runtime.system.paths import Paths

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
FORMAT_VERSION = 1


def _file_name(value: object) -> str:
    """Accept only a bare name, as removing the extension deletes what it names."""
    if not isinstance(value, str) or Path(value).name != value or value == "..":
        raise ValueError("it must be a file's name without a folder")
    return value


@dataclass(frozen=True, kw_only=True)
class InstallRecord:
    """One entry of the list: what one `lull ext install` put in place."""

    name: str
    source: str  # the path, URL or requirement that it came from
    extensions: list[str]  # their ids; empty if only dependencies were installed
    copy: str | None = field(default=None, metadata={"parse": _file_name})  # its file or folder under installed/
    packages: list[str]  # each that it needs and that Lull's environment lacks, its own included
    python: str = PYTHON


@immutable
class _InstalledList:
    """The whole of `installed.json`."""

    version: int
    installed: list[InstallRecord]


def packages_in(*folders: Path | str) -> dict[str, Distribution]:
    """The packages in these folders, by canonical name. Of two with one name it takes the first, as an import would."""
    found: dict[str, Distribution] = {}
    for package in distributions(path=[str(folder) for folder in folders]):
        if package.read_text("METADATA") or package.read_text("PKG-INFO"):
            found.setdefault(canonicalize_name(package.name or ""), package)
    return found


class InstalledExtensions:
    """Reads the installed extensions, and changes them all at once or not at all."""

    def __init__(self, paths: Paths) -> None:
        self.packages_folder = packages_dir(paths)
        self._copies_folder = installed_dir(paths)
        self._list_file = paths.data / "installed.json"
        self._work_folder = paths.data / ".installing"  # on the same disk as the others, so that renames work

    @cached_property
    def records(self) -> dict[str, InstallRecord]:
        """The list's entries by name. Raises `SetupError` if the list is damaged."""
        return self._read_list()

    def record_of(self, name: str) -> InstallRecord | None:
        """The record that holds the extension with this id, or else the one with this package name."""
        for record in self.records.values():
            if name in record.extensions:
                return record
        for record in self.records.values():
            if canonicalize_name(record.name) == canonicalize_name(name):
                return record
        return None

    def packages_of_others(self, name: str) -> dict[str, Distribution]:
        """The installed packages that records other than `name` need."""
        needed: set[str] = set()
        for record in self.records.values():
            if record.name != name and record.python == PYTHON:
                needed.update(record.packages)
        return {key: package for key, package in packages_in(self.packages_folder).items() if key in needed}

    def replace(
        self,
        name: str,
        record: InstallRecord | None,
        copy: Path | None = None,
        new_packages: Iterable[Distribution] = (),
    ) -> None:
        """Put `record` and its files in the place of what has that name. With `None`, only remove that."""
        records = dict(self.records)
        old = records.pop(name, None)
        if record:
            records[name] = record

        work = self._work_folder
        with locks.updating(self._list_file), ExitStack() as cleanup:
            if self._read_list() != self.records:
                raise LullError("another lull ext command changed the installed extensions meanwhile; try again")
            shutil.rmtree(work, ignore_errors=True)
            cleanup.callback(shutil.rmtree, work, ignore_errors=True)
            work.mkdir(mode=0o700)

            # The slow part comes first, so that the change itself is a few renames that can be undone.
            for package in [*self.packages_of_others(name).values(), *new_packages]:
                _link_package(package, work / "packages")
            if copy:
                shutil.move(copy, work / "copy")

            with ExitStack() as undo:
                _rename(self.packages_folder, work / "old-packages", undo)
                _rename(work / "packages", self.packages_folder, undo)
                if old and old.copy:
                    _rename(self._copies_folder / old.copy, work / "old-copy", undo)
                if copy:
                    _rename(work / "copy", self._copies_folder / copy.name, undo)
                document = asdict(_InstalledList(FORMAT_VERSION, list(records.values())))
                files.write_whole(self._list_file, json.dumps(document, indent=1).encode() + b"\n")
                undo.pop_all()
        self.records = records

    def _read_list(self) -> dict[str, InstallRecord]:
        try:
            decoded = decode_file(self._list_file)
            document = json.loads(decoded.text)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError, RecursionError) as error:
            raise self._damaged(str(error)) from None
        if decoded.damaged or not isinstance(document, dict):
            raise self._damaged("it is not a JSON object in UTF-8")

        checked = check_config(_InstalledList, document)
        if checked.table.get("version", FORMAT_VERSION) > FORMAT_VERSION:
            raise SetupError(f"{self._list_file} was written by a newer Lull; update Lull")
        faults = [fault for fault in checked.faults if not fault.unknown_key]
        if faults or checked.value is None:
            raise self._damaged(faults[0].cause)
        return {record.name: record for record in checked.value.installed}

    def _damaged(self, cause: str) -> SetupError:
        return SetupError(f"{self._list_file} is damaged ({cause}); fix it, or delete it and install each again")


def _rename(source: Path, target: Path, undo: ExitStack) -> None:
    """Rename `source` if it exists, and have `undo` rename it back."""
    if source.exists():
        files.make_private_dir(target.parent)
        os.rename(source, target)
        undo.callback(os.rename, target, source)


def _link_package(package: Distribution, folder: Path) -> None:
    """Put the package's files into `folder`, as hard links where the disk allows."""
    for name in package.files or ():
        if name.is_absolute() or ".." in name.parts:  # such as its scripts
            continue
        source = Path(str(package.locate_file(name)))
        target = folder / name
        if not source.is_file() or target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)
