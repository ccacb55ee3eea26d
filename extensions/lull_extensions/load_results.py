"""What became of each extension in the latest load."""

from dataclasses import replace
from pathlib import Path

from lull_extensions.extension import ExtensionInfo, LoadState
from lull_extensions.loading.sources import Source
from lull_extensions.registry import Registry
from lull_runtime.immutable import immutable


@immutable
class LoadFailure:
    """Why an extension's source could not be loaded."""

    extension: str
    cause: str  # one line: file, line and what went wrong
    path: Path | None = None
    missing_module: bool = False  # it imports something that is not installed
    fell_back: bool = False  # its last working version was set up in its place

    @property
    def error(self) -> str:
        """The cause with the way out, as the user is told."""
        text = self.cause
        if self.missing_module:
            text += f"; install what it needs with: lull ext install --deps-only {self.path}"
        if self.fell_back:
            text += " (its last working version stays on)"
        return text


class LoadResults:
    """The state of each extension that was found, and what went wrong in the latest load."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._infos: list[ExtensionInfo] = []
        self.failures: list[LoadFailure] = []
        self.problems: list[str] = []  # with settings, instructions and skills

    def clear(self) -> None:
        """Forget the previous load."""
        self._infos = []
        self.failures = []
        self.problems = []

    def note(self, source: Source, state: LoadState, failure: LoadFailure | None = None) -> None:
        """Record what became of a source."""
        errors = (failure.error,) if failure else ()
        self._infos.append(ExtensionInfo(source.id, source.kind, source.path, state, errors))
        if failure:
            self.failures.append(failure)

    def note_disabled(self, extension_id: str) -> None:
        """Record that an extension was disabled after the load."""
        for index, info in enumerate(self._infos):
            if info.id == extension_id:
                self._infos[index] = replace(info, state="disabled", errors=())

    def infos(self) -> list[ExtensionInfo]:
        """Every extension that was found, in load order. A loaded one comes with its latest errors."""
        errors = {extension.id: tuple(extension.errors) for extension in self._registry.loaded}
        return [
            replace(info, errors=errors.get(info.id, ())) if info.state == "loaded" else info for info in self._infos
        ]
