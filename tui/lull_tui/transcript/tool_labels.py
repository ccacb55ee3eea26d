"""Asks a tool what it is called and what a call of it is about, for the transcript and the session tree."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from lull_runtime.messages import Json
from lull_runtime.tools.subjects import call_subject

if TYPE_CHECKING:
    from lull_extensions.function_tools import ToolInfo

FindTool = Callable[[str], "ToolInfo | None"]
"""Returns the session's tool of that name, if it has one."""


def no_tool(name: str) -> None:
    """The `FindTool` for when there is no session."""


class ToolLabel:
    """The words for the calls of one tool. A stored call may be of a tool that the session no longer has."""

    def __init__(self, name: str, find_tool: FindTool) -> None:
        self._name = name
        self._tool = find_tool(name)

    @property
    def label(self) -> str:
        """The tool's label, or else its name. It is not made safe to draw."""
        if self._tool is None:
            return self._name
        return self._tool.label or self._name

    def subject(self, args: Json) -> str:
        """Return what a call is about, such as its path or its command, safe to draw."""
        if self._tool is None:
            return call_subject(self._name, args)
        return self._tool.subject(args)
