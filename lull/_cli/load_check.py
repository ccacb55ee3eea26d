"""Loads extensions in another process, with a scratch home and a time limit, and tells what became of each."""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lull_extensions.install.inventory import Inventory
from lull_extensions.install.programs import run_program
from lull_extensions.loading.sources import Source

SECONDS = 20.0
START_SECONDS = 30.0  # for Python and Lull themselves, on a busy machine


@dataclass
class Report:
    id: str
    errors: list[str] = field(default_factory=list)
    registered: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what it printed or announced


def try_loading(
    inventory: Inventory,
    sources: Sequence[Source],
    folders: Sequence[Path] = (),
    *,
    seconds: float = SECONDS,
    start: bool = False,
) -> list[Report]:
    """`folders` hold distributions that are not installed yet. With `start`, a session starts and ends too."""
    settings, ids = inventory.settings.current, list(dict.fromkeys(source.id for source in sources))
    bundled = {source.id for source in inventory.active() if source.kind == "bundled"}
    wanted = {source.id for source in sources if source.kind in ("package", "bundled")}
    order = {
        "ids": ids,
        "paths": [str(source.path) for source in sources if source.kind not in ("package", "bundled")],
        "folders": [str(folder) for folder in (*folders, inventory.shelf.packages)],
        "seconds": seconds,
        "start": start,
    }
    scratch_settings = {
        "disabled_extensions": [s.id for s in inventory.sources if s.id not in bundled | wanted],
        "trusted_extensions": settings.trusted_extensions,
        "extensions": {name: table for name, table in settings.extensions.items() if name in ids},
    }
    import tomlkit

    with tempfile.TemporaryDirectory(prefix="lull-check-", ignore_cleanup_errors=True) as folder:
        home, project = Path(folder, "home"), Path(folder, "project")
        home.mkdir()
        project.mkdir()
        (home / "settings.toml").write_text(tomlkit.dumps(scratch_settings), encoding="utf-8")
        command = [sys.executable, "-P", "-m", "lull_extensions.install.load_check_process", json.dumps(order)]
        status, output = run_program(command, project, env={"LULL_HOME": str(home)}, timeout=seconds + START_SECONDS)
        if (result := home / "reports.json").exists():
            return [Report(**report) for report in json.loads(result.read_bytes())]
    last = output.strip().rpartition("\n")[2][:300]
    ending = f"did not end within {seconds:g} s" if status is None else f"ended the process with status {status}"
    way_out = "; find which with: lull ext check NAME" if len(ids) > 1 else ""
    return [Report(", ".join(ids), [f"loading {ending}{f' ({last})' if last else ''}{way_out}"])]
