"""What `lull ext install` keeps in the data folder, changed all at once or not at all."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path

from lull_extensions.loading.sources import installed_dir, packages_dir
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system import files
from lull_runtime.system.paths import Paths

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
VERSION = 1


@dataclass(frozen=True)
class Record:
    name: str
    source: str
    extensions: list[str]  # none where only dependencies were installed
    copy: str | None  # its file or folder among the installed extensions
    packages: list[str]  # every distribution that it needs and that Lull's environment lacks, its own included
    python: str = PYTHON


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def packages_in(*folders: Path | str) -> dict[str, Distribution]:
    """The first of each name, as an import would find it."""
    found: dict[str, Distribution] = {}
    for package in distributions(path=[str(folder) for folder in folders]):
        if package.read_text("METADATA") or package.read_text("PKG-INFO"):
            found.setdefault(canonical(package.name or ""), package)
    return found


class Shelf:
    def __init__(self, paths: Paths) -> None:
        self.copies, self.packages = installed_dir(paths), packages_dir(paths)
        self._index, self._work = paths.data / "installed.json", paths.data / ".installing"

    @cached_property
    def records(self) -> dict[str, Record]:
        return self._read()

    def record_of(self, name: str) -> Record | None:
        by_id = (record for record in self.records.values() if name in record.extensions)
        by_name = (record for record in self.records.values() if canonical(record.name) == canonical(name))
        return next(by_id, None) or next(by_name, None)

    def kept_without(self, name: str) -> dict[str, Distribution]:
        """The distributions that the others need."""
        others = (record for record in self.records.values() if record.name != name and record.python == PYTHON)
        needed = {package for record in others for package in record.packages}
        return {name: package for name, package in packages_in(self.packages).items() if name in needed}

    def change(
        self, name: str, record: Record | None, copy: Path | None = None, packages: Iterable[Distribution] = ()
    ) -> None:
        """Put `record`, with its files, in the place of what has that name; `None` only removes."""
        old, records = self.records.get(name), {key: other for key, other in self.records.items() if key != name}
        records |= {name: record} if record else {}
        with files.locked(self._index), ExitStack() as cleanup:
            if self._read() != self.records:
                raise LullError("another lull ext command changed the installed extensions meanwhile; try again")
            shutil.rmtree(self._work, ignore_errors=True)
            cleanup.callback(shutil.rmtree, self._work, ignore_errors=True)
            self._work.mkdir(mode=0o700)
            for package in [*self.kept_without(name).values(), *packages]:
                _gather(package, self._work / "packages")
            moves = [(self.packages, self._work / "old-packages"), (self._work / "packages", self.packages)]
            moves += [(self.copies / old.copy, self._work / "old-copy")] if old and old.copy else []
            if copy:
                shutil.move(copy, self._work / "copy")
                moves.append((self._work / "copy", self.copies / copy.name))
            with ExitStack() as undo:
                for source, target in moves:
                    if source.exists():
                        files.make_private_dir(target.parent)
                        os.rename(source, target)
                        undo.callback(os.rename, target, source)
                document = {"version": VERSION, "installed": [asdict(record) for record in records.values()]}
                files.write_whole(self._index, json.dumps(document, indent=1).encode() + b"\n")
                undo.pop_all()
        self.records = records

    def _read(self) -> dict[str, Record]:
        try:
            document = json.loads(files.read_text(self._index))
            if document["version"] > VERSION:
                raise SetupError(f"{self._index} was written by a newer Lull; update Lull")
            records = [Record(*(row[field.name] for field in fields(Record))) for row in document["installed"]]
            if any(
                record.copy and (Path(record.copy).name != record.copy or record.copy == "..") for record in records
            ):
                raise ValueError
            return {record.name: record for record in records}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError, LookupError, TypeError):
            raise SetupError(f"{self._index} is damaged; mend it, or delete it and install each again") from None


def _gather(package: Distribution, folder: Path) -> None:
    for name in package.files or ():
        source, target = Path(str(package.locate_file(name))), folder / name
        if source.is_file() and not (name.is_absolute() or ".." in name.parts or target.exists()):
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                os.link(source, target)
            if not target.exists():
                shutil.copy2(source, target)
