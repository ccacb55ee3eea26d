"""Holds the loaded extensions, and merges what they registered into what the runtime uses."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import get_args

from lull_extensions.calling import Caller
from lull_extensions.commands import Commands
from lull_extensions.descriptors import UiItem
from lull_extensions.dispatch import Dispatcher, Handler
from lull_extensions.extension import Extension
from lull_extensions.flags import Flags
from lull_extensions.jobs import Jobs
from lull_extensions.loading.lifecycle import Lifecycle
from lull_extensions.loading.sources import Source
from lull_extensions.options import Options
from lull_extensions.ui import DialogQueue, Dialogs
from lull_runtime.agent.admissions import HOST
from lull_runtime.agent.runtime import Runtime
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import AdmissionError
from lull_runtime.events import ExtensionError
from lull_runtime.tools.types import Risk


class Host:
    def __init__(self, runtime: Runtime, options: Options, settings: SettingsFile, dialogs: Dialogs | None) -> None:
        self.runtime, self.options, self.settings = runtime, options, settings
        self.core = Extension(Source(HOST, "core"), trusted=True)  # owns the built-in commands, and is never reloaded
        self.loaded: list[Extension] = []
        self.ready = asyncio.Event()  # clear while extensions load, when some filter may not be in place
        self.handlers: dict[str, list[Handler]] = {}
        self.policies: list[Handler] = []
        self.memory: dict[str, dict[str, object]] = {}  # by extension
        self.caller = Caller(runtime)
        self.commands = Commands(self, options.scopes)
        self.dialogs = DialogQueue(runtime, dialogs)
        self.flags = Flags(options.extension_arguments)
        self.jobs = Jobs(self)
        self.lifecycle = Lifecycle(self)
        self.dispatcher = runtime.bus.hooks = Dispatcher(self, runtime)
        self._builtin_tools = dict(runtime.toolbox.all)

    def name_of(self, extension: Extension) -> str | None:
        return None if extension is self.core else extension.id

    def owner(self, has: Callable[[Extension], object]) -> Extension | None:
        return next(filter(has, reversed(self.loaded)), None)

    async def until_loaded(self, sender: Extension) -> None:
        """Nothing is sent until every filter is in place."""
        if sender.in_setup:
            raise AdmissionError("no message is admitted until every extension has loaded; send it from session_start")
        await self.ready.wait()
        sender.check()

    def report_once(self, extension: Extension, during: str, line: str) -> None:
        """For code that is called so often that each failure cannot be told."""
        if line not in extension.errors:
            extension.errors.append(line)
            self.runtime.bus.post(ExtensionError(extension.id, during, line))

    def merge_handlers(self) -> None:
        self.handlers = {}
        for extension in self.loaded:
            for name, handlers in extension.handlers.items():
                self.handlers.setdefault(name, []).extend((extension, handler) for handler in handlers)
        self.policies = [(extension, policy) for extension in self.loaded for policy in extension.policies]

    def merge_tools(self) -> None:
        tools = self._builtin_tools | {name: tool for e in self.loaded for name, tool in e.tools.items()}
        rank = get_args(Risk).index
        for extension in self.loaded:
            for name, (risk, tags) in extension.tool_metadata.items():
                if tool := tools.get(name):
                    may_lower = extension.trusted or tool.extension == extension.id
                    risk = risk if risk and (may_lower or rank(risk) > rank(tool.risk)) else tool.risk
                    tools[name] = replace(tool, risk=risk, tags=tuple(dict.fromkeys((*tool.tags, *tags))))
        self.runtime.toolbox.all = tools
        self.runtime.bus.changed()

    def merge_redactors(self) -> None:
        redactor = self.runtime.redactor
        rules = [rule for extension in self.loaded for rule in extension.redactors]
        # During a reload the old ones stay on, as the new ones may not all be there yet.
        rules += [] if self.ready.is_set() else [rule for rule in redactor.rules if rule not in rules]
        redactor.rules = tuple(rules)

    def ui_items(self) -> list[UiItem]:
        items = []
        for extension in self.loaded:
            for descriptor in list(extension.descriptors.values()):
                try:
                    values = extension.states[descriptor.state]._shown() if descriptor.state else {}
                    items.append(descriptor.resolve(extension.id, values))
                except Exception as error:
                    del extension.descriptors[descriptor.id]  # or it would fail again at every repaint
                    self.caller.report(extension, f'drawing "{descriptor.id}"', error)
        return items
