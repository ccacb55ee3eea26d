"""Loads extensions in another process, with a scratch home and a time limit, and reports what became of each.

`load_check_process.py` is that process.
"""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lull_extensions.install.inventory import Inventory
from lull_extensions.loading.sources import Source
from lull_runtime.immutable import immutable
from lull_runtime.system.decoding import decode
from lull_runtime.system.programs import ProgramResult, run_program

SECONDS = 20.0
START_SECONDS = 30.0  # on top of the limit, for Python and Lull themselves on a busy machine
REPORTS_FILE = "reports.json"  # in the scratch home
QUOTED_CHARS = 300


@immutable
class LoadRequest:
    """What the other process is to do. It gets this as JSON on its command line."""

    ids: list[str]  # the extensions to report on
    paths: list[str]  # of those that it would not find by itself
    package_folders: list[str]
    seconds: float
    start_session: bool
    config_folder: str  # the user's real one, and the real project, to say where a setting is wrong
    cwd: str


@dataclass
class LoadReport:
    """What became of one extension, or of several if the process died before it could tell them apart."""

    ids: list[str]
    errors: list[str] = field(default_factory=list)
    import_error: str | None = None  # if it imports a module that is not installed: where, and which
    registered: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what it printed or announced

    @property
    def name(self) -> str:
        """The ids, for a message."""
        return ", ".join(self.ids)


def check_loading(
    inventory: Inventory,
    sources: Sequence[Source],
    package_folders: Sequence[Path] = (),
    *,
    seconds: float = SECONDS,
    start_session: bool = False,
) -> list[LoadReport]:
    """Load `sources` beside the bundled extensions. `package_folders` hold packages that are not installed yet."""
    import tomlkit

    request = LoadRequest(
        ids=list(dict.fromkeys(source.id for source in sources)),
        paths=[str(source.path) for source in sources if not _is_found_anywhere(source)],
        package_folders=[str(folder) for folder in (*package_folders, inventory.installed.packages_folder)],
        seconds=seconds,
        start_session=start_session,
        config_folder=str(inventory.paths.config),
        cwd=str(inventory.cwd),
    )
    with tempfile.TemporaryDirectory(prefix="lull-check-", ignore_cleanup_errors=True) as scratch:
        home = Path(scratch, "home")
        project = Path(scratch, "project")
        home.mkdir()
        project.mkdir()
        (home / "settings.toml").write_text(tomlkit.dumps(_scratch_settings(inventory, sources)), encoding="utf-8")
        result = run_program(
            [sys.executable, "-P", "-m", "lull._cli.load_check_process", json.dumps(asdict(request))],
            cwd=project,
            env={**os.environ, "LULL_HOME": str(home)},
            timeout=seconds + START_SECONDS,
            merge_stderr=True,
        )
        if not (home / REPORTS_FILE).exists():
            return [_report_of_dead_process(request, result)]
        return [LoadReport(**report) for report in json.loads((home / REPORTS_FILE).read_bytes())]


def _is_found_anywhere(source: Source) -> bool:
    """Whether Lull finds the extension whatever its home folder is."""
    return source.kind in ("package", "bundled")


def _scratch_settings(inventory: Inventory, sources: Sequence[Source]) -> dict[str, Any]:
    """Settings that keep the user's other extensions off, and give those under test their own tables."""
    settings = inventory.settings.current
    ids = {source.id for source in sources}
    enabled = {source.id for source in inventory.active() if source.kind == "bundled"}
    enabled |= {source.id for source in sources if _is_found_anywhere(source)}
    return {
        "disabled_extensions": [source.id for source in inventory.sources if source.id not in enabled],
        "trusted_extensions": settings.trusted_extensions,
        "extensions": {name: table for name, table in settings.extensions.items() if name in ids},
    }


def _report_of_dead_process(request: LoadRequest, result: ProgramResult) -> LoadReport:
    if result.timed_out:
        error = f"loading did not end within {request.seconds:g} s"
    else:
        error = f"loading ended the process with status {result.status}"
    last_line = decode(result.stdout).text.strip().rpartition("\n")[2]
    if last_line:
        error += f" ({last_line[:QUOTED_CHARS]})"
    if len(request.ids) > 1:
        error += "; find which with: lull ext check NAME"
    return LoadReport(request.ids, [error])
