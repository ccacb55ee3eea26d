"""Finds out which extensions there are and which of them would load, without running any."""

from pathlib import Path
from typing import Literal

from lull_extensions.install.installed import PYTHON, InstalledExtensions
from lull_extensions.loading.sources import POLICY, Source, find_sources
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import SetupError, suggest
from lull_runtime.system.paths import Paths

State = Literal["enabled", "disabled", "untrusted", "replaced", "broken"]


class Inventory:
    """Every extension that Lull can see from one folder, with the settings that decide whether it loads."""

    def __init__(self, paths: Paths, cwd: Path) -> None:
        self.paths = paths
        self.cwd = cwd
        self.settings = SettingsFile(paths, cwd)
        self.settings.load()
        self.installed = InstalledExtensions(paths)
        self.skipped: list[str] = []  # a warning for each extension that is named like a test
        self.sources = find_sources(paths, cwd, (), trusted=True, discover=True, warnings=self.skipped)

    def user_settings(self) -> SettingsFile:
        """Read the user's settings without the project's."""
        settings = SettingsFile(self.paths, self.cwd)
        settings.load(trusted=False)
        return settings

    def state(self, source: Source) -> State:
        """Whether the extension would load, or why not."""
        if self._is_untrusted(source):
            return "untrusted"
        if source.id in self.settings.current.disabled_extensions:
            return "disabled"
        if self._is_replaced(source):
            return "replaced"
        if source.problem:
            return "broken"
        return "enabled"

    def active(self) -> list[Source]:
        """The extensions that Lull would try to load."""
        return [source for source in self.sources if self.state(source) in ("enabled", "broken")]

    def find(self, name: str) -> Source:
        """The extension with that id: of several, the last one that is trusted. Raises `SetupError`."""
        matches = [source for source in self.sources if source.id == name]
        if not matches:
            hint = suggest(name, [source.id for source in self.sources]) or "; lull ext list names them all"
            raise SetupError(f'unknown extension "{name}"{hint}')
        trusted = [source for source in matches if not self._is_untrusted(source)]
        return (trusted or matches)[-1]

    def problems(self) -> list[str]:
        """What was skipped, and what is wrong with the list of installed extensions, one message each."""
        try:
            records = self.installed.records.values()
        except SetupError as error:
            return [*self.skipped, str(error)]
        problems = list(self.skipped)
        for record in records:
            if record.packages and record.python != PYTHON:
                command = "lull ext install" if record.extensions else "lull ext install --deps-only"
                problems.append(
                    f"{record.name} was installed for Python {record.python} and Lull now runs on {PYTHON}; "
                    f"install it again: {command} {record.source}"
                )
        return problems

    def _is_untrusted(self, source: Source) -> bool:
        return source.kind == "project" and not self.settings.trust

    def _is_replaced(self, source: Source) -> bool:
        """Whether it is a bundled extension whose id another one has taken."""
        if source.kind != "bundled" or source.id == POLICY:
            return False
        namesakes = [other for other in self.sources if other.id == source.id and other.kind != "bundled"]
        return any(not self._is_untrusted(other) for other in namesakes)
