"""`lull ext check`, which reports an extension's mistakes and what it registers, and the check before an install."""

import tempfile
from pathlib import Path

from lull._cli.arguments import absolute_path
from lull._cli.load_check import LoadReport, check_loading
from lull._process.console import DONE, FAILED, print_error, print_line
from lull_extensions.install.fetch import PlainExtension, inspect_path
from lull_extensions.install.install import Installer, StagedInstall
from lull_extensions.install.inventory import Inventory
from lull_extensions.loading.sources import Source
from lull_runtime.errors import LullError, SetupError

NOTES_SHOWN = 10
HOW_TO_DECLARE = 'declare it, as with the lines "# /// script", "# dependencies = [...]", "# ///"'


def check_extensions(inventory: Inventory, installer: Installer, name: str | None, seconds: float) -> int:
    """Check the extension with that path or name, or all of the user's own. Returns the exit status."""
    for warning in inventory.skipped:
        print_error(warning)
    with tempfile.TemporaryDirectory(prefix="lull-check-") as scratch:
        sources, package_folders = _choose(inventory, installer, name, Path(scratch).resolve())
        if not sources:
            print_line("There is no extension of your own to check; write one with: lull ext new NAME")
            return DONE
        reports = check_loading(inventory, sources, package_folders, seconds=seconds, start_session=True)
    for report in reports:
        _print_report(report)
    return FAILED if any(report.errors for report in reports) else DONE


def require_loading(inventory: Inventory, staged: StagedInstall) -> None:
    """Raise `LullError` unless each extension that is about to be installed loads."""
    for report in check_loading(inventory, staged.sources, staged.package_folders):
        if report.import_error:
            # The loader's own advice for a missing module is to run `lull ext install`, which is what just failed.
            raise LullError(f"{report.import_error}; {HOW_TO_DECLARE} (--no-check installs it anyway)")
        if report.errors:
            raise LullError(f"{report.errors[0]} (--no-check installs it anyway)")


def _choose(
    inventory: Inventory, installer: Installer, name: str | None, scratch: Path
) -> tuple[list[Source], list[Path]]:
    """The extensions to check, and the folders of the packages that were fetched into `scratch` for them."""
    if name is None:
        return [source for source in inventory.active() if source.kind != "bundled"], []

    path = Path(absolute_path(name))
    if name and path.exists():
        found = inspect_path(path)
        if isinstance(found, PlainExtension):
            return [Source(found.id, "given", found.path)], []
        staged = installer.stage(found, str(path), scratch)
        return staged.sources, staged.package_folders
    if "/" in name or name.endswith(".py"):
        raise SetupError(f"{path} does not exist")

    source = inventory.find(name)
    if inventory.state(source) == "untrusted":
        raise SetupError(f"{name} is of a project that you have not trusted; to run it anyway, give its path")
    return [source], []


def _print_report(report: LoadReport) -> None:
    print_line(f"{report.name}: {'failed' if report.errors else 'ok'}")
    for error in report.errors:
        print_line(f"  error: {error}")
    for kind, names in report.registered.items():
        print_line(f"  {kind}: {', '.join(names)}")
    if not report.errors and not report.registered:
        print_line("  it registers nothing")
    for note in report.notes[:NOTES_SHOWN]:
        print_line(f"  said: {note}")
