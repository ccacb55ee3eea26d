"""The keys that extensions register."""

from typing import NamedTuple

from lull_extensions.session import Session
from lull_tui.keys import MAIN, Keymap, parse_key
from lull_tui.view import View


class SortedShortcuts(NamedTuple):
    """Extensions' shortcuts, split into those that work and those that cannot."""

    usable: dict[str, str]
    """Each key, by the name under which it arrives, with the spelling that the extension registered."""
    unusable: dict[str, str]
    """Each spelling that cannot work, with the warning that says why."""


def sort_shortcuts(session: Session, keys: Keymap) -> SortedShortcuts:
    """Check each extension's shortcut against the keys that exist and the app's own bindings."""
    shortcuts = SortedShortcuts({}, {})
    for spelling, command in session.shortcuts().items():
        try:
            shortcuts.usable[_free_key(spelling, keys)] = spelling
        except ValueError as error:
            shortcuts.unusable[spelling] = f"The shortcut {spelling} of {command.extension} is off: {error}"
    return shortcuts


def _free_key(spelling: str, keys: Keymap) -> str:
    key = parse_key(spelling)
    action = keys.action(key, *MAIN)
    if action and action != "next_mode":  # extensions could have its key before it did, and keep it
        raise ValueError(f"the key is taken by {action}; to free it, change keys.{action} in the settings")
    return key


class ExtensionShortcuts:
    """Runs extensions' shortcuts, and warns of those that cannot work."""

    def __init__(self, view: View, session: Session) -> None:
        self._view = view
        self._session = session
        self._reported: set[str] = set()

    def run(self, key: str) -> bool:
        """Start the shortcut that has this key. Returns whether there is one."""
        if len(key) == 1:  # plain typing, which has to stay quick
            return False
        spelling = sort_shortcuts(self._session, self._view.keys).usable.get(key)
        if spelling is None:
            return False
        self._view.jobs.spawn(self._session.run_shortcut(spelling))
        return True

    def report_unusable(self) -> None:
        """Warn of each shortcut that cannot work, once."""
        for spelling, warning in sort_shortcuts(self._session, self._view.keys).unusable.items():
            if spelling not in self._reported:
                self._reported.add(spelling)
                self._view.notices.warn(warning)
