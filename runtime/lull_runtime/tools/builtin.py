"""The list of built-in tools. Each is defined in the file that bears its name."""

from lull_runtime.tools import apply_patch, bash, edit, find, grep, ls, read, write
from lull_runtime.tools.types import Tool


def builtin_tools() -> list[Tool]:
    """Return the built-in tools, in the order in which the model is told of them."""
    return [read.TOOL, write.TOOL, edit.TOOL, apply_patch.TOOL, bash.TOOL, grep.TOOL, find.TOOL, ls.TOOL]
