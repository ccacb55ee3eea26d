"""An extension's own table in the settings, `[extensions.ID]`."""

import copy
from collections.abc import Callable, Mapping
from typing import Any


class ExtensionSettings(dict[str, Any]):
    """The extension's table as a dict, unchecked, with a way to save changes to it."""

    def __init__(self, values: Mapping[str, Any], store: Callable[[str, object], None]) -> None:
        super().__init__(copy.deepcopy(values))
        self._saved = copy.deepcopy(dict(values))
        self._store = store

    def save(self, **values: object) -> None:
        """Write what has changed, and `values`, to the user's settings file."""
        self.update(values)
        for key in self.keys() | self._saved.keys():
            if key in values or self.get(key) != self._saved.get(key):
                self._store(key, self.get(key))
                self._saved[key] = copy.deepcopy(self.get(key))
