"""Translates the `deny` and `ask` rules of Claude's settings into Lull's."""

import os
import re
from pathlib import Path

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
    if tools == ["web_fetch"] and pattern.startswith("domain:"):
        return [f"web_fetch({pattern.removeprefix('domain:')})"]
    if tools in (["read"], ["grep"], ["edit"], ["write"]):
        return [f"{tools[0]}({_path(pattern, base, home)})"]
    return []


def _commands(pattern: str) -> list[str]:
    """Lull matches a rule's words in order, with any others between them, which covers a `*` that stands alone."""
    if "*" not in pattern:
        return [pattern]
    if re.search(r"[|;&<>$()`'\"]", pattern):  # more than one plain command
        return []
    words = pattern.removesuffix(":*").split() or ["*"]
    return [" ".join([words[0], *(word for word in words[1:] if word != "*"), "*"])]


def _path(pattern: str, base: Path | None, home: Path) -> str:
    if pattern.startswith("//"):
        return pattern[1:]
    if pattern.startswith("/"):
        return _escaped(home) + pattern
    is_a_name_anywhere = "/" not in pattern.rstrip("/")
    if pattern.startswith("~") or is_a_name_anywhere or base is None:
        return pattern
    return os.path.join(_escaped(base), pattern.removeprefix("./"))


def _escaped(folder: Path) -> str:
    return re.sub(r"[*?[{]", r"[\g<0>]", str(folder))
