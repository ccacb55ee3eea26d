"""`lull ext install`: gets everything ready in a scratch folder, tries it, and only then keeps it."""

import shutil
import tempfile
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from lull_extensions.install.fetch import Loose, Project, fetch
from lull_extensions.install.installed import Record, canonical
from lull_extensions.install.inventory import Inventory, say
from lull_extensions.install.load_check import try_loading
from lull_extensions.install.pip import OURS, STRANGER, Installer
from lull_extensions.loading.sources import ENTRY_POINTS, POLICY, Source
from lull_runtime.errors import LullError, SetupError

_NOT_COPIED = shutil.ignore_patterns(".git", ".venv", "__pycache__", ".*_cache")


@dataclass(frozen=True)
class Staged:
    record: Record
    sources: list[Source]
    copy: Path | None
    packages: list[Distribution]  # the new ones

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys(Path(str(package.locate_file(""))) for package in self.packages))


def install(inventory: Inventory, source: str, *, deps_only: bool, checked: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="lull-install-") as folder:
        scratch = Path(folder).resolve()
        found, origin = fetch(source, scratch)
        if isinstance(found, Loose):  # a copy of one that Lull finds by itself would take its id
            places = [other.path.resolve() for other in inventory.sources if other.path and other.kind != "installed"]
            deps_only = deps_only or found.path.resolve() in places
        elif deps_only:
            raise SetupError("--deps-only is for a .py file or a folder with __init__.py; leave it out for a package")
        try:
            staged = stage(inventory, found, origin, scratch, deps_only=deps_only)
            record, old = staged.record, inventory.shelf.records.get(staged.record.name)
            if deps_only and old and old.extensions:
                raise SetupError(f"{record.name} is installed whole; update it without --deps-only, or remove it first")
            _refuse_taken(inventory, record, old)
            for report in try_loading(inventory, staged.sources, staged.folders) if checked else ():
                if report.errors:
                    # The loader's way out for a missing module is this very command.
                    cause, missing, _ = report.errors[0].partition("; install what it needs")
                    way_out = '; declare it, as with the lines "# /// script", "# dependencies = [...]", "# ///"'
                    raise LullError(f"{cause}{way_out if missing else ''} (--no-check installs it anyway)")
        except LullError as error:
            raise type(error)(f"{origin} was not installed: {error}") from None
        added = ", ".join(sorted(f"{package.name} {package.version}" for package in staged.packages))
        inventory.shelf.change(record.name, record, staged.copy, staged.packages)
    if deps_only:
        say(f"Installed for {record.name}: {added}." if added else f"{record.name} declares nothing that is missing.")
        return
    was = f" in place of the one from {old.source}" if old and old.source != origin else ""
    say(f"{'Updated' if old else 'Installed'} {', '.join(record.extensions)}{was}{f' ({added})' if added else ''}.")
    for name in record.extensions:
        if name in inventory.settings.current.disabled_extensions:
            say(f"{name} is disabled; turn it on with: lull ext enable {name}")
        if any(other.id == name and other.kind == "bundled" for other in inventory.sources):
            say(f"{name} replaces the bundled extension of that name.")
    say("It loads at the next start, or after /reload.")


def stage(inventory: Inventory, found: Loose | Project, origin: str, scratch: Path, *, deps_only: bool) -> Staged:
    installer = Installer(scratch, inventory.shelf.packages)
    own, copy, extras = {}, None, ""
    if isinstance(found, Project):
        say(f"Getting {origin} ...")
        package = installer.one(found.requirement)
        name, extras = canonical(package.name), found.extras
        if name in (OURS, STRANGER, *installer.environment):
            raise SetupError(f"{package.name} is part of Lull's own environment, so a second copy would never load")
        if name in inventory.shelf.kept_without(name):
            raise SetupError(f"{package.name} is installed already, as a dependency of another extension")
        points = package.entry_points.select(group=ENTRY_POINTS)
        if not (sources := [Source(point.name, "package", entry_point=point.value) for point in points]):
            raise SetupError(f'{package.name} is no Lull extension: it declares no "{ENTRY_POINTS}" entry point')
        own, needs, python = {name: package}, package.requires or [], None
    else:
        name, needs, python = found.id, found.needs, found.python
        copy = None if deps_only else _copy(found, scratch / "copy")
        sources = [Source(name, "given", copy or found.path)]
    names: list[str] = []
    new: dict[str, Distribution] = {}
    if needs:
        say(f"Resolving the dependencies of {name} ...")
        names, new = installer.resolve(needs, python, extras, inventory.shelf.kept_without(name) | own)
    for package in new.values():  # these would load too
        points = package.entry_points.select(group=ENTRY_POINTS)
        sources += [Source(point.name, "package", entry_point=point.value) for point in points]
    ids = [] if deps_only else [source.id for source in sources]
    record = Record(name, origin, ids, copy.name if copy else None, sorted({*own, *names}))
    return Staged(record, sources, copy, [*own.values(), *new.values()])


def _copy(found: Loose, folder: Path) -> Path:
    if found.path.name.startswith((".", "_", "test_", "conftest.")):
        raise SetupError(f"Lull skips names such as {found.path.name} when it looks for extensions; rename it")
    folder.mkdir()
    if found.path.is_dir():
        return Path(shutil.copytree(found.path, folder / found.path.name, ignore=_NOT_COPIED))
    return Path(shutil.copyfile(found.path, folder / found.path.name))


def _refuse_taken(inventory: Inventory, record: Record, old: Record | None) -> None:
    for other in inventory.sources:
        replaced = old and other.id in old.extensions and other.kind in ("installed", "package")
        unlisted = other.kind == "installed" and other.path and other.path.name == record.copy  # its record was lost
        if (
            other.id in record.extensions
            and not (replaced or unlisted)
            and (other.kind != "bundled" or other.id == POLICY)
        ):
            where = other.path if other.kind in ("user", "project") else f"a {other.kind} extension"
            raise SetupError(f'the id "{other.id}" is taken by {where}; rename or remove one of them')
