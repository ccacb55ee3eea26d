"""Builds the parts that serve extensions, and hands each what it needs.

No part knows this class. Only the two faces that are built on the parts use it, `ExtensionAPI` and `Session`, and
the loader that gives each extension its `ExtensionAPI`.
"""

from typing import Any

from lull_extensions.binding import Binding
from lull_extensions.calling import Caller
from lull_extensions.commands import Commands
from lull_extensions.context import Reloader
from lull_extensions.dispatch import Dispatcher
from lull_extensions.flags import Flags
from lull_extensions.jobs import JobSchedule
from lull_extensions.load_results import LoadResults
from lull_extensions.options import Options
from lull_extensions.registry import Registry
from lull_extensions.scopes import Scopes
from lull_extensions.state import States
from lull_extensions.trust import ProjectTrust
from lull_extensions.ui import DialogQueue, Dialogs
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.runtime import Runtime
from lull_runtime.config.settings_file import SettingsFile


class Host:
    """The parts that serve the extensions of one runtime."""

    def __init__(
        self,
        runtime: Runtime,
        options: Options,
        settings: SettingsFile,
        trust: ProjectTrust,
        dialogs: Dialogs | None,
        reloader: Reloader,
    ) -> None:
        self.runtime = runtime
        self.options = options
        self.settings = settings
        self.extension_tables = settings  # the files that `register_settings` checks
        self.trust = trust
        self.reloader = reloader
        self.registry = Registry(runtime)
        self.results = LoadResults(self.registry)
        self.caller = Caller(runtime)
        self.dialogs = DialogQueue(runtime, dialogs)
        self.scopes = Scopes(options.scopes)
        self.flags = Flags(options.extension_arguments)
        self.states = States(runtime, self.caller)
        self.memory: dict[str, dict[str, Any]] = {}  # by extension id

        self.binding = Binding(runtime, self.registry, self.dialogs, trust, self._dispatcher_for)
        self.commands = Commands(self.binding, self.caller, self.scopes, reloader)
        self.jobs = JobSchedule(self.binding, self.caller)
        self.dispatcher = self._dispatcher_for(self.binding)
        runtime.set_hooks(self.dispatcher)

    def activities(self) -> list[Activity]:
        """Why the session is not at rest, the most specific reason first; empty if it is."""
        return [
            *self.dialogs.activities(),
            *self.runtime.activities(),
            *self.commands.activities(),
            *self.runtime.idle.activities(),
        ]

    def _dispatcher_for(self, binding: Binding) -> Dispatcher:
        return Dispatcher(binding, self.caller)
