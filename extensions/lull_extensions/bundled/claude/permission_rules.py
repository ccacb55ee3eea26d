"""Translates the `deny` and `ask` rules of Claude's settings into Lull's."""

import os
from pathlib import Path

from lull import escape_glob

from .tool_names import RULE, lull_tools


def to_lull_rules(rule: object, base: Path | None, home: Path) -> list[str]:
    """The same rule in Lull's words; empty if it has none for it.

    `./x` is relative to `base`, a project's folder, and `/x` to `home`, the folder that the settings belong to.
    """
    found = RULE.fullmatch(rule) if isinstance(rule, str) else None
    if found is None:
        return []
    tools = lull_tools(found["tool"])
    pattern = (found["pattern"] or "").strip()
    if pattern in ("", "*"):
        return tools
    if tools == ["bash"]:
        return [f"bash({command})" for command in _commands(pattern)]
    if tools in (["read"], ["grep"], ["edit"], ["write"]):
        return [f"{tools[0]}({_path(pattern, base, home)})"]
    return []


def _commands(pattern: str) -> list[str]:
    """Lull matches whole words, in order and with any others between them, which covers a `*` between words."""
    words = [word for word in pattern.removesuffix(":*").split() if word != "*"]
    if not words or pattern.startswith("*") or any("*" in word for word in words):
        return []
    command = " ".join(words)
    return [f"{command} *" if "*" in pattern else command]


def _path(pattern: str, base: Path | None, home: Path) -> str:
    if pattern.startswith("//"):
        return pattern[1:]
    if pattern.startswith("/"):
        return escape_glob(str(home)) + pattern
    is_a_name_anywhere = "/" not in pattern.rstrip("/")
    if pattern.startswith("~") or is_a_name_anywhere or base is None:
        return pattern
    return os.path.join(escape_glob(str(base)), pattern.removeprefix("./"))
