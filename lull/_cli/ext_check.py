"""`lull ext check`: reports an extension's mistakes, and what it registers."""

import os
import tempfile
from pathlib import Path

from lull._cli.main import DONE, FAILED
from lull_extensions.install.fetch import Loose, at_path
from lull_extensions.install.install import stage
from lull_extensions.install.inventory import Inventory, say
from lull_extensions.install.load_check import try_loading
from lull_extensions.loading.sources import Source
from lull_runtime.errors import SetupError


def check(inventory: Inventory, name: str | None, seconds: float) -> int:
    with tempfile.TemporaryDirectory(prefix="lull-check-") as scratch:
        sources, folders = _choose(inventory, name, Path(scratch).resolve())
        if not sources:
            say("There is no extension of your own to check; write one with: lull ext new NAME")
            return DONE
        reports = try_loading(inventory, sources, folders, seconds=seconds, start=True)
    for report in reports:
        say(f"{report.id}: {'failed' if report.errors else 'ok'}")
        lines = [f"error: {error}" for error in report.errors]
        lines += [f"{kind}: {', '.join(names)}" for kind, names in report.registered.items()]
        for line in [*(lines or ["it registers nothing"]), *(f"said: {note}" for note in report.notes[:10])]:
            say(f"  {line}")
    return FAILED if any(report.errors for report in reports) else DONE


def _choose(inventory: Inventory, name: str | None, scratch: Path) -> tuple[list[Source], list[Path]]:
    if name is None:
        return [source for source in inventory.active() if source.kind != "bundled"], []
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if name and path.exists():
        if isinstance(found := at_path(path), Loose):
            return [Source(found.id, "given", found.path)], []
        staged = stage(inventory, found, str(path), scratch, deps_only=False)
        return staged.sources, staged.folders
    if "/" in name or name.endswith(".py"):
        raise SetupError(f"{path} does not exist")
    if inventory.state(source := inventory.find(name)) == "untrusted":
        raise SetupError(f"{name} is of a project that you have not trusted; to run it anyway, give its path")
    return [source], []
