"""Installs an extension: gets everything ready in a scratch folder, has it checked, and only then keeps it."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from lull_extensions.install.fetch import Package, PlainExtension, fetch
from lull_extensions.install.installed import InstallRecord
from lull_extensions.install.inventory import Inventory
from lull_extensions.install.pip import LULL_PACKAGE, UNRELATED_PACKAGE, Pip, Resolution
from lull_extensions.loading.sources import ENTRY_POINTS, POLICY, Source
from lull_runtime.errors import LullError, SetupError
from lull_runtime.immutable import immutable

_NOT_COPIED = shutil.ignore_patterns(".git", ".venv", "__pycache__", ".*_cache")


@immutable
class StagedInstall:
    """An extension and its new packages, ready in a scratch folder."""

    record: InstallRecord
    sources: list[Source]  # every extension that would load because of it
    copy: Path | None  # the copy of a plain extension
    new_packages: list[Distribution]

    @property
    def package_folders(self) -> list[Path]:
        """The folders to put on `sys.path` so that the new packages can be imported."""
        folders = [Path(str(package.locate_file(""))) for package in self.new_packages]
        return list(dict.fromkeys(folders))


@immutable
class InstallResult:
    """What an install changed."""

    record: InstallRecord
    replaced: InstallRecord | None
    new_packages: list[str]  # each as "name version"


class Installer:
    """Installs and removes extensions. `on_progress` gets a line before each slow step."""

    def __init__(self, inventory: Inventory, *, lull_version: str, on_progress: Callable[[str], object]) -> None:
        self._inventory = inventory
        self._installed = inventory.installed
        self._lull_version = lull_version
        self._on_progress = on_progress

    def install(
        self, source: str, *, deps_only: bool, check: Callable[[StagedInstall], object] | None
    ) -> InstallResult:
        """Install or update from a path, a git URL or a package name. Nothing changes if `check` raises."""
        with tempfile.TemporaryDirectory(prefix="lull-install-") as folder:
            scratch = Path(folder).resolve()
            found, origin = fetch(source, scratch)
            if isinstance(found, Package) and deps_only:
                raise SetupError(
                    "--deps-only is for a .py file or a folder with __init__.py; leave it out for a package"
                )
            if isinstance(found, PlainExtension) and self._loads_in_place(found):
                deps_only = True  # a copy would have the same id as the original

            try:
                staged = self.stage(found, origin, scratch, deps_only=deps_only)
                record = staged.record
                old = self._installed.records.get(record.name)
                if deps_only and old and old.extensions:
                    raise SetupError(
                        f"{record.name} is installed whole; update it without --deps-only, or remove it first"
                    )
                self._refuse_taken_ids(record, old)
                if check:
                    check(staged)
            except LullError as error:
                raise type(error)(f"{origin} was not installed: {error}") from None

            new_packages = sorted(f"{package.name} {package.version}" for package in staged.new_packages)
            self._installed.replace(record.name, record, staged.copy, staged.new_packages)
        return InstallResult(record, old, new_packages)

    def stage(
        self, found: PlainExtension | Package, origin: str, scratch: Path, *, deps_only: bool = False
    ) -> StagedInstall:
        """Put the extension, and the packages that it needs and Lull lacks, into `scratch`."""
        pip = Pip(scratch, self._installed.packages_folder, self._lull_version)
        if isinstance(found, Package):
            return self._stage_package(pip, found, origin)
        return self._stage_plain(pip, found, origin, scratch, deps_only=deps_only)

    def remove(self, name: str) -> InstallRecord:
        """Remove an installed extension and the packages that only it needs. Returns the record that it had."""
        record = self._installed.record_of(name)
        if record is None:
            reason = _why_not_removable(self._inventory.find(name))
            raise SetupError(f"{name} {reason}; turn it off with: lull ext disable {name}")
        self._installed.replace(record.name, None)

        # Whatever is installed under that name later must not inherit its trust.
        settings = self._inventory.user_settings()
        for key in ("disabled_extensions", "trusted_extensions"):
            listed = list(getattr(settings.current, key))
            remaining = [other for other in listed if other not in record.extensions]
            if remaining != listed:
                settings.save([key], remaining)
        return record

    def _stage_package(self, pip: Pip, found: Package, origin: str) -> StagedInstall:
        self._on_progress(f"Getting {origin} ...")
        package = pip.install_alone(found.requirement)
        name: str = canonicalize_name(package.name)
        if name in (LULL_PACKAGE, UNRELATED_PACKAGE) or name in pip.environment:
            raise SetupError(f"{package.name} is part of Lull's own environment, so a second copy would never load")
        kept = self._installed.packages_of_others(name)
        if name in kept:
            raise SetupError(f"{package.name} is installed already, as a dependency of another extension")
        sources = _extensions_in([package])
        if not sources:
            raise SetupError(f'{package.name} is no Lull extension: it declares no "{ENTRY_POINTS}" entry point')

        resolution = Resolution()
        if package.requires:
            self._on_progress(f"Resolving the dependencies of {name} ...")
            resolution = pip.resolve(package.requires, kept | {name: package}, extras=found.extras)
        sources += _extensions_in(resolution.new)
        ids = [source.id for source in sources]
        record = InstallRecord(name=name, source=origin, extensions=ids, packages=sorted({name, *resolution.needed}))
        return StagedInstall(record, sources, None, [package, *resolution.new])

    def _stage_plain(
        self, pip: Pip, found: PlainExtension, origin: str, scratch: Path, *, deps_only: bool
    ) -> StagedInstall:
        copy = None if deps_only else _copy(found.path, scratch / "copy")
        resolution = Resolution()
        if found.requirements:
            self._on_progress(f"Resolving the dependencies of {found.id} ...")
            kept = self._installed.packages_of_others(found.id)
            resolution = pip.resolve(found.requirements, kept, python=found.requires_python)
        sources = [Source(found.id, "given", copy or found.path), *_extensions_in(resolution.new)]

        record = InstallRecord(name=found.id, source=origin, extensions=[], packages=resolution.needed)
        if copy:
            record = replace(record, extensions=[source.id for source in sources], copy=copy.name)
        return StagedInstall(record, sources, copy, resolution.new)

    def _loads_in_place(self, found: PlainExtension) -> bool:
        """Whether Lull finds the extension by itself, as it does in the user's or the project's folder."""
        for source in self._inventory.sources:
            if source.path and source.kind != "installed" and source.path.resolve() == found.path.resolve():
                return True
        return False

    def _refuse_taken_ids(self, record: InstallRecord, old: InstallRecord | None) -> None:
        for other in self._inventory.sources:
            if other.id not in record.extensions or _may_replace(other, record, old):
                continue
            owner = other.path if other.kind in ("user", "project") else f"a {other.kind} extension"
            raise SetupError(f'the id "{other.id}" is taken by {owner}; rename or remove one of them')


def _may_replace(other: Source, record: InstallRecord, old: InstallRecord | None) -> bool:
    """Whether installing `record` may take over the id of `other`."""
    if other.kind == "bundled":
        return other.id != POLICY
    if old and other.id in old.extensions and other.kind in ("installed", "package"):
        return True  # an update
    # An earlier copy of the same file, whose record was lost.
    return other.kind == "installed" and other.path is not None and other.path.name == record.copy


def _extensions_in(packages: list[Distribution]) -> list[Source]:
    """The extensions that these packages declare as entry points."""
    sources = []
    for package in packages:
        for point in package.entry_points.select(group=ENTRY_POINTS):
            sources.append(Source(point.name, "package", entry_point=point.value))
    return sources


def _copy(path: Path, folder: Path) -> Path:
    if path.name.startswith((".", "_", "test_", "conftest.")):
        raise SetupError(f"Lull skips names such as {path.name} when it looks for extensions; rename it")
    folder.mkdir()
    copy = folder / path.name
    if path.is_dir():
        shutil.copytree(path, copy, ignore=_NOT_COPIED)
    else:
        shutil.copyfile(path, copy)
    return copy


def _why_not_removable(source: Source) -> str:
    if source.kind == "bundled":
        return "comes with Lull"
    if source.kind == "package":
        return "is a package in Lull's own environment"
    return f"is not installed but lives at {source.path}"
