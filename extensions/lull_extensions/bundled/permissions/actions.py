"""What a tool call would do, in the terms that rules use."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from lull import ToolError, ToolInfo

from .changing import changed_paths
from .named_files import named_files
from .parts import Part
from .places import Target
from .shell import Script, read_command

_MAX_GUESSES = 200
Kind = Literal["read", "edit", "bash", "other"]
KINDS: dict[str, Kind] = {"read": "read", "grep": "read", "edit": "edit", "write": "edit", "bash": "bash"}


@dataclass(frozen=True)
class Action:
    """One thing that a call would do. A call that writes several files is one action for each."""

    tool: str
    read_only: bool
    cwd: Path
    kind: Kind = "other"
    target: Target | None = None
    command: str | None = None
    host: str | None = None  # that it fetches from, with the port unless that is the usual one

    @cached_property
    def script(self) -> Script:
        """The command, parsed."""
        return read_command(self.command or "", self.cwd)

    @cached_property
    def named_files(self) -> list[Target]:
        """The files that the command names, with wildcards expanded and `cd` followed."""
        return self._files_of_parts(named_files)

    @cached_property
    def changed_files(self) -> list[Target]:
        """The files and folders that the command's own words say that it changes."""
        return self._files_of_parts(changed_paths)

    @cached_property
    def existing_files(self) -> list[Target]:
        """Those of the named files that are there."""
        return [target for target in self.named_files if os.path.lexists(target.real)]

    def _files_of_parts(self, paths_of: Callable[[Part], list[Path]]) -> list[Target]:
        parts = self.script.parts
        if not self.script.is_understood:  # each word starts a guess, so the rest would only be repeats
            parts = [*parts[:_MAX_GUESSES], *(replace(part, words=part.words[:1]) for part in parts[_MAX_GUESSES:])]
        paths = dict.fromkeys(path for part in dict.fromkeys(parts) for path in paths_of(part))
        return [Target.of_path(path) for path in paths]


def _host_of(address: str) -> str:
    import httpx  # the parser that fetches it, so that both see the same host

    try:
        url = httpx.URL(address.strip())
        if url.scheme in ("http", "https") and url.host:
            return url.copy_with(host=url.host.removesuffix(".")).netloc.decode()
    except (httpx.InvalidURL, UnicodeError) as error:
        raise ToolError(f"not a valid address: {error}") from None
    raise ToolError("the address must start with http:// or https:// and a host.")


def actions_of_call(name: str, args: dict[str, Any], tool: ToolInfo | None, cwd: Path) -> list[Action]:
    """Read the actions from a call's arguments. Raises ToolError if a file tool's path cannot be one."""
    read_only = tool is not None and tool.read_only
    is_shell = tool is not None and "shell" in tool.tags
    command = args.get("command")
    if not isinstance(command, str):
        command = None
    if tool and "fetches-url" in tool.tags:
        return [Action(name, read_only, cwd, host=_host_of(str(args.get("url"))))]
    written = None
    if tool and not is_shell and not read_only:
        written = tool.written_paths(args)
    if written:
        return [Action(name, False, cwd, "edit", Target.resolve(cwd, path), command) for path in written]

    kind: Kind = "bash" if is_shell else KINDS.get(name, "other")
    default_path = "." if name in ("grep", "find", "ls") else None
    path = args.get("path", default_path)
    target = None
    # Another tool's `path` need not be a file's.
    if isinstance(path, str) and (kind != "other" or "\0" not in path):
        target = Target.resolve(cwd, path)

    # An extension may have replaced a built-in tool with one that takes other arguments.
    if kind == "bash":
        fits_its_kind = command is not None
    else:
        should_be_read_only = kind == "read"
        fits_its_kind = target is not None and read_only == should_be_read_only
    if not fits_its_kind:
        kind = "other"
    return [Action(name, read_only, cwd, kind, target, command)]
