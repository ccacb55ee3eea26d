"""The extensions that are there, found without running any."""

import sys
from pathlib import Path

from lull._cli.main import printable
from lull_extensions.install.installed import PYTHON, Shelf
from lull_extensions.loading.sources import POLICY, Source, find_sources
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import SetupError, suggest
from lull_runtime.system.paths import Paths


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), flush=True)


class Inventory:
    def __init__(self, paths: Paths, cwd: Path) -> None:
        self.paths, self.cwd = paths, cwd
        self.settings = SettingsFile(paths, cwd)
        self.settings.load()
        self.shelf = Shelf(paths)
        self.sources = find_sources(paths, cwd, (), trusted=True, discover=True)

    def own_settings(self) -> SettingsFile:
        """Without the project's."""
        settings = SettingsFile(self.paths, self.cwd)
        settings.load(trusted=False)
        return settings

    def state(self, source: Source) -> str:
        if source.kind == "project" and not self.settings.trust:
            return "untrusted"
        if source.id in self.settings.current.disabled_extensions:
            return "disabled"
        rivals = (other for other in self.sources if other.id == source.id and other.kind != "bundled")
        if source.kind == "bundled" and source.id != POLICY and any(self.state(o) != "untrusted" for o in rivals):
            return "replaced"
        return "broken" if source.problem else "enabled"

    def active(self) -> list[Source]:
        return [source for source in self.sources if self.state(source) in ("enabled", "broken")]

    def find(self, name: str) -> Source:
        if found := [source for source in self.sources if source.id == name]:
            return min(reversed(found), key=lambda source: self.state(source) == "untrusted")
        hint = suggest(name, [source.id for source in self.sources]) or "; lull ext list names them all"
        raise SetupError(f'unknown extension "{name}"{hint}')

    def problems(self) -> list[str]:
        try:
            records = self.shelf.records.values()
        except SetupError as error:
            return [str(error)]
        return [
            f"{record.name} was installed for Python {record.python} and Lull now runs on {PYTHON}; install it again: "
            f"lull ext install {'' if record.extensions else '--deps-only '}{record.source}"
            for record in records
            if record.packages and record.python != PYTHON
        ]
