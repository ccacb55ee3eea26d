"""Holds the loaded extensions, and merges their handlers, tools and redactors into what the runtime uses."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import get_args

from lull_extensions.command_runners import chain
from lull_extensions.extension import Extension, Function, ToolMetadata
from lull_extensions.loading.sources import Source
from lull_runtime.agent.admissions import HOST
from lull_runtime.agent.runtime import Runtime
from lull_runtime.errors import AdmissionError
from lull_runtime.tools.types import Risk, Tool


@dataclass(frozen=True, eq=False)
class Handler:
    """An event handler or a tool policy, with the extension that registered it."""

    extension: Extension
    function: Function


def is_lower(risk: Risk, than: Risk) -> bool:
    """Whether one risk level is below another."""
    levels = get_args(Risk)
    return levels.index(risk) < levels.index(than)


class Registry:
    """The extensions of the current generation, in load order."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._builtin_tools = dict(runtime.toolbox.all)
        self.core = Extension(Source(HOST, "core"), trusted=True)  # Lull's own, which is never reloaded
        self.loaded: list[Extension] = []
        self.ready = asyncio.Event()  # clear while extensions load, when some filter may not be in place
        self.handlers: dict[str, list[Handler]] = {}  # by event
        self.policies: list[Handler] = []

    @property
    def all(self) -> list[Extension]:
        """Lull's own extension, and then the loaded ones."""
        return [self.core, *self.loaded]

    def get(self, extension_id: str) -> Extension | None:
        """The extension with that id, if it is loaded."""
        return self.last_that(lambda extension: extension.id == extension_id)

    def last_that(self, matches: Callable[[Extension], object]) -> Extension | None:
        """The last extension in load order that matches."""
        return next(filter(matches, reversed(self.all)), None)

    async def until_ready(self, sender: Extension) -> None:
        """Wait until every filter is in place, so that `sender` may send. From its `setup` that would never come."""
        if sender.in_setup:
            raise AdmissionError("no message is admitted until every extension has loaded; send it from session_start")
        await self.ready.wait()
        sender.check()

    def merge_handlers(self) -> None:
        """Rebuild `handlers`, `policies` and what stands around the runtime's commands."""
        self.handlers = {}
        self.policies = []
        for extension in self.all:
            for event, functions in extension.handlers.items():
                self.handlers.setdefault(event, []).extend(Handler(extension, function) for function in functions)
            self.policies.extend(Handler(extension, policy) for policy in extension.policies)
        guards = [*self.policies, *self.handlers.get("tool_call", ())]
        kinds = {guard.extension.source.kind for guard in guards}
        self._runtime.toolbox.has_outside_guards = bool(kinds - {"core", "bundled"})
        runners = [runner for extension in self.all for runner in extension.command_runners]
        self._runtime.commands.wrapper = chain(runners)

    def merge_tools(self) -> None:
        """Rebuild the runtime's tools. Of two with one name, that of the later extension wins."""
        tools = dict(self._builtin_tools)
        for extension in self.all:
            tools.update(extension.tools)
        for extension in self.all:
            for name, metadata in extension.tool_metadata.items():
                if name in tools:
                    tools[name] = _with_metadata(tools[name], metadata, extension)
        self._runtime.toolbox.all = tools
        self._runtime.toolbox.resolvers = [resolver for extension in self.all for resolver in extension.resolvers]
        self._runtime.changed()

    def replaced_by(self, extension: Extension, name: str) -> Tool | None:
        """The tool of that name that the extension's own took the place of."""
        replaced = self._builtin_tools.get(name)
        for earlier in self.all[: self.all.index(extension)]:
            replaced = earlier.tools.get(name, replaced)
        return replaced

    def merge_redactors(self) -> None:
        """Rebuild the runtime's redaction rules."""
        redactor = self._runtime.redactor
        rules = [rule for extension in self.all for rule in extension.redactors]
        if not self.ready.is_set():  # the old ones stay on, as the new ones may not all be there yet
            rules += [rule for rule in redactor.rules if rule not in rules]
        redactor.rules = tuple(rules)


def _with_metadata(tool: Tool, metadata: ToolMetadata, author: Extension) -> Tool:
    # Checked again here, since the tool may have been replaced after the metadata was registered.
    may_lower = author.trusted or tool.extension == author.id
    risk = tool.risk
    if metadata.risk and (may_lower or not is_lower(metadata.risk, tool.risk)):
        risk = metadata.risk
    tags = tuple(dict.fromkeys([*tool.tags, *metadata.tags]))
    label = metadata.label or tool.label
    return replace(tool, risk=risk, tags=tags, label=label, description=metadata.description or tool.description)
