"""Whether the project's own settings, skills and extensions may be loaded."""

from contextlib import suppress
from pathlib import Path

from lull_extensions.ui import Dialogs
from lull_runtime.config.search_paths import project_has_config
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import LullError
from lull_runtime.system.paths import project_root

ALWAYS = "Trust this project"
ONCE = "Trust it this time only"
NEVER = "Do not trust it"


class ProjectTrust:
    """The decision that the settings store, unless one was made for this process alone."""

    def __init__(self, settings: SettingsFile, cwd: Path, override: bool | None) -> None:
        self._settings = settings
        self._cwd = cwd
        self.override = override  # None: follow the stored decision
        self.by_flag = bool(override)

    @property
    def is_trusted(self) -> bool:
        """Whether the project's own files may be loaded."""
        if self.override is not None:
            return self.override
        return bool(self._settings.trust)

    @property
    def needs_decision(self) -> bool:
        """Whether the project has files of its own, and the user has said neither yes nor no to them."""
        return self.override is None and self._settings.trust is None and project_has_config(self._cwd)

    def save(self, trusted: bool) -> None:
        """Store a decision, and follow it from the next load on."""
        self._settings.set_trust(trusted)
        self.override = None
        self.by_flag = False

    async def ask(self, dialogs: Dialogs) -> None:
        """Let the user decide. A dismissed dialog means no, this time."""
        why = f"{project_root(self._cwd)} has its own settings, skills, hooks or extensions, which can run any code."
        answer = await dialogs.select(f"Load this project's own files?\n{why}", [NEVER, ONCE, ALWAYS])
        self.override = answer in (ALWAYS, ONCE)
        if answer in (ALWAYS, NEVER):
            with suppress(LullError):  # broken settings are reported when the session starts
                self.save(answer == ALWAYS)
