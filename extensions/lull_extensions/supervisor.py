"""A view of a session's running extension code, for a program that owns its whole process.

The `lull` command uses it to catch prints, stray tasks and code that never yields. `lull ext check` uses it to
say what an extension registered, or where it hangs.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from lull_extensions.calling import RunningCode
from lull_extensions.extension import Extension
from lull_extensions.lifecycle import Lifecycle
from lull_extensions.resource_folders import resource_folders
from lull_runtime import limits
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.events import Notification

T = TypeVar("T")


class Supervisor:
    """Says which extension code is running, and takes reports of what it did outside the API."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._host = lifecycle.host

    def check_extension_tables_in(self, settings: SettingsFile) -> None:
        """Have `register_settings` read these files, for a session whose own are a scratch copy."""
        self._host.extension_tables = settings

    @property
    def loaded(self) -> list[Extension]:
        """The extensions in load order, including one whose `setup` is still running."""
        return list(self._host.registry.loaded)

    @property
    def in_setup(self) -> Extension | None:
        """The extension whose `setup` is running."""
        return next((extension for extension in self.loaded if extension.in_setup), None)

    @property
    def is_ready(self) -> bool:
        """Whether every extension has loaded."""
        return self._host.registry.ready.is_set()

    @property
    def is_started(self) -> bool:
        """Whether `Session.start()` got as far as `session_start`."""
        return self._host.runtime.started

    @property
    def blocking(self) -> RunningCode | None:
        """The extension code that has the event loop at this moment. A signal handler or a thread may read it."""
        return self._host.caller.blocking

    @property
    def awaited(self) -> list[RunningCode]:
        """The handlers that the session is waiting for."""
        return self._host.caller.awaited()

    @property
    def sessions_folder(self) -> Path:
        """Where this project's sessions are stored."""
        return self._host.runtime.store.folder

    def owns(self, extension: Extension | None) -> bool:
        """Whether the extension belongs to this session."""
        return extension is self._host.registry.core or extension in self.loaded

    def share_switched_off(self, ids: set[str]) -> None:
        """Call no code of the extensions in `ids`, a live set. Their guards refuse everything."""
        self._host.caller.switched_off = ids

    def leave_out(self, extension_id: str) -> None:
        """Do not load that extension. Call this before the session starts."""
        self._lifecycle.left_out.add(extension_id)

    def warn(self, text: str, extension_id: str) -> None:
        """Show a warning about an extension."""
        self._host.runtime.post(Notification(text, "warning", extension_id))

    def around_outsiders(self, around: Callable[[str], AbstractContextManager[object]]) -> None:
        """Run each call of an extension that is not Lull's own, on the loop or in a thread, inside `around(its id)`."""
        self._host.caller.around_outsider = around

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the session has been closed."""
        self._host.registry.core.on_unload.add(callback)

    def report(self, error: BaseException, extension: Extension | None, during: str) -> None:
        """Tell the user of an error of `extension`, or of Lull itself. Any thread may call this."""
        if extension is None:
            self._host.runtime.report(error)
        else:
            self._host.caller.report(extension, during, error, by_itself=True)

    def show_printed(self, text: str, extension: Extension | None) -> None:
        """Show what an extension printed as a notification, redacted and cut to size."""
        runtime = self._host.runtime
        shown = runtime.redactor.lenient(text)[: limits.TOOL_OUTPUT_BYTES]
        runtime.post(Notification(shown, "info", extension.id if extension else None))

    async def guarded(self, extension: Extension, what: str, work: Awaitable[T]) -> T:
        """Await extension code, with its steps timed and `sys.exit()` turned into an ordinary error."""
        return await self._host.caller.guarded(extension, what, work)

    async def load_only(self) -> None:
        """Load the extensions without starting the session, in place of `Session.start()`."""
        await self._lifecycle.load()

    def registered(self, extension: Extension) -> dict[str, list[str]]:
        """The names of what the extension has registered, by kind. Kinds with nothing are left out."""
        flags = self._host.flags.registered.values()
        commands = self._host.commands.registered.values()
        shortcuts = self._host.commands.shortcuts.values()
        folders = [folder.path for folder in resource_folders([extension])]
        prompts = [
            prompt
            for prompt in self._host.commands.prompts.values()
            if prompt.path and any(map(prompt.path.is_relative_to, folders))
        ]
        parts = {
            "tools": list(extension.tools),
            "commands": [f"/{command.name}" for command in commands if command.owner is extension],
            "events": list(extension.handlers),
            "flags": [f"--{flag.name}" for flag in flags if flag.extension == extension.id],
            "shortcuts": [shortcut.name for shortcut in shortcuts if shortcut.owner is extension],
            "policies": _names(extension.policies),
            "redactors": _names(extension.redactors),
            "providers": list(extension.providers),
            "renderers": [*extension.renderers, *(f"{name} ({kind})" for kind, name in extension.item_renderers)],
            "completions": list(extension.completers),
            "templates": [f"/{prompt.name}" for prompt in prompts if prompt.kind == "template"],
            "skills": [f"/{prompt.name}" for prompt in prompts if prompt.kind == "skill"],
            "editor keys": _names(extension.key_handlers),
            "call resolvers": _names(extension.resolvers),
            "approvers": _names(extension.approvers),
            "command runners": _names(extension.command_runners),
            "states": list(self._host.states.of(extension)),
            "ui": list(extension.descriptors),
            "channels": list(extension.channels),
        }
        return {kind: names for kind, names in parts.items() if names}


def _names(functions: Iterable[object]) -> list[str]:
    return [getattr(function, "__name__", type(function).__name__) for function in functions]
