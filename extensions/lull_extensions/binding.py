"""Ties a context to one session: the one that the user drives, or a subagent's."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from lull_extensions.registry import Registry
from lull_extensions.trust import ProjectTrust
from lull_extensions.ui import DialogQueue
from lull_runtime.agent.bus import Hooks
from lull_runtime.agent.runtime import Runtime
from lull_runtime.tools.types import Workspace


@dataclass(frozen=True, eq=False)
class Binding:
    """One session's runtime, with what it shares with its parent and its children."""

    runtime: Runtime
    registry: Registry
    dialogs: DialogQueue
    trust: ProjectTrust
    make_hooks: Callable[["Binding"], Hooks]  # hands a child session's events to the extensions
    parent: "Binding | None" = None
    open_children: list["Binding"] = field(default_factory=list)  # at any depth; the whole family shares this list
    name: str | None = None  # what the user is told that a child is called
    agent: str | None = None  # the kind of subagent that a child is
    background_work: set[asyncio.Task[Any]] = field(default_factory=set)  # tasks that keep the session open

    @property
    def top(self) -> "Binding":
        """The binding of the session that the user drives."""
        return self.parent.top if self.parent else self

    def open_child(self, runtime: Runtime, name: str, agent: str | None) -> "Binding":
        """Bind a child session. Its owner removes it from `open_children` when it has ended."""
        child = replace(self, runtime=runtime, parent=self, name=name, agent=agent)
        self.open_children.append(child)
        return child

    def working_in(self, workspace: Workspace) -> "Binding":
        """The session that a tool call belongs to. Children share their parent's tools, but not its workspace."""
        for child in self.open_children:
            if child.runtime.workspace is workspace:
                return child
        return self.top
