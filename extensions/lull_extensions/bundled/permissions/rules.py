"""The allow, ask and deny rules of the settings, and what becomes of a mistake in them."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from lull import ExtensionAPI, LullError

from . import MODES, shell
from .places import PathPattern, Target

LISTS = ("allow", "ask", "deny")
Kind = Literal["read", "edit", "bash", "other"]
_RULE = re.compile(r"\s*([\w*-]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_KINDS: dict[str, Kind] = {"read": "read", "grep": "read", "edit": "edit", "write": "edit", "bash": "bash"}


@dataclass(frozen=True)
class Call:
    tool: str
    read_only: bool
    kind: Kind = "other"
    target: Target | None = None
    command: str | None = None

    @classmethod
    def of(cls, tool: str, args: dict[str, Any], cwd: Path, read_only: bool, is_shell: bool = False) -> "Call":
        path, command = args.get("path", "." if tool in ("grep", "find", "ls") else None), args.get("command")
        kind = "bash" if is_shell else _KINDS.get(tool, "other")
        target = Target.of(cwd, path) if isinstance(path, str) and (kind != "other" or "\0" not in path) else None
        command = command if isinstance(command, str) else None
        # An extension may have replaced a built-in tool with one that takes other arguments.
        known = command is not None if kind == "bash" else target is not None and read_only == (kind == "read")
        return cls(tool, read_only, kind if known else "other", target, command)


class Rule:
    """`tool`, `bash(command)`, `bash(prefix *)`, `read(pattern)` or `edit(pattern)`. Raises ValueError."""

    def __init__(self, text: object, root: Path) -> None:
        if not (isinstance(text, str) and (found := _RULE.fullmatch(text))):
            raise ValueError('write it as "tool" or "tool(pattern)"')
        self.text, self.tool = text.strip(), found[1].casefold()
        self.kind = _KINDS.get(self.tool)
        self.path: PathPattern | None = None
        self._command: str | None = None
        self._prefix: list[str] | None = None
        if found[2] is None or (self.kind == "bash" and found[2].strip() == "*"):
            return
        if self.kind is None:
            raise ValueError("only bash, read and edit take a pattern")
        if not (pattern := found[2].strip()) or "\0" in pattern:
            raise ValueError("its pattern is empty")
        if self.kind != "bash":
            self.path = PathPattern(pattern, root)
        elif pattern.endswith((" *", ":*")):
            if not (prefix := shell.simple_words(pattern[:-2])):
                raise ValueError("a prefix must be the first words of one plain command")
            self._prefix = prefix
        else:
            self._command = pattern

    def covers(self, call: Call) -> bool:
        """For allowing: there is no doubt that the call is what the rule means."""
        if self.path:
            return call.kind == self.kind and call.target is not None and self.path.surely_matches(call.target)
        if self._command is None and self._prefix is None:
            return self._names(call)
        if call.kind != "bash" or call.command is None:
            return False
        if self._prefix is None:
            return call.command.strip() == self._command
        return (shell.simple_words(call.command) or [])[: len(self._prefix)] == self._prefix

    def touches(self, call: Call) -> bool:
        """For asking and denying: the call may be what the rule means."""
        if self.path:  # what must not be read must not be edited either, as an edit shows the file
            applies = self.kind == "read" or not call.read_only
            return applies and call.target is not None and self.path.may_match(call.target)
        if self._command is None and self._prefix is None:
            return self._names(call)
        if call.command is None:
            return False
        if not (wanted := self._prefix or shell.simple_words(self._command or "")):
            return " ".join((self._command or "").split()) in " ".join(call.command.split())
        wanted = " ".join(wanted).split()
        return any(_has_words(words, wanted) for words in shell.invocations(call.command))

    def is_word_for_word(self, call: Call) -> bool:
        return self._command is not None and self.covers(call)

    def _names(self, call: Call) -> bool:
        whole_kind = self.kind == call.kind and self.tool == self.kind
        return whole_kind or fnmatchcase(call.tool.casefold(), self.tool)


def _has_words(words: list[str], wanted: list[str]) -> bool:
    """Other words may stand between, as in `git -C . push`."""
    rest = iter(words[1:])
    same = bool(wanted) and fnmatchcase(shell.program(words[0]), shell.program(wanted[0]))
    return same and all(any(fnmatchcase(word, one) for word in rest) for one in wanted[1:])


@dataclass
class Rules:
    lists: dict[str, list[Rule]] = field(default_factory=lambda: {name: [] for name in LISTS})
    problems: list[str] = field(default_factory=list)
    doubt: str | None = None  # a mistake that may have been meant to forbid something
    doubt_reads: bool = False

    @classmethod
    def load(cls, pi: ExtensionAPI, root: Path) -> "Rules":
        """The user's and a trusted project's add up, so that a project cannot drop a rule of the user's."""
        rules, tools = cls(), [tool.name.casefold() for tool in pi.tools()]
        for level in ("user", "project"):
            try:
                table = pi.read_settings(level)
            except LullError as error:
                rules._mistake(f"the {level} settings may hold rules, but cannot be read ({error})", "")
                continue
            for key, value in table.items():
                rules._take(f"{key} in the {level} settings", key, value, root, tools)
        return rules

    def _take(self, where: str, key: str, value: object, root: Path, tools: list[str]) -> None:
        if key == "mode":
            if value not in list(MODES):
                self.problems.append(f'{where} must be one of {", ".join(MODES)}, not {value!r}; "ask" stands in.')
        elif key not in LISTS:
            self._mistake(f"{where} is unknown; the keys are mode, allow, ask and deny", value)
        else:
            for text in value if isinstance(value, list) else [value]:
                try:
                    rule = Rule(text, root)
                    if meant := _misspelt(rule.tool, tools):
                        raise ValueError(f'there is no such tool; did you mean "{meant}"?')
                    self.lists[key].append(rule)
                except ValueError as error:
                    problem = f"the rule {text!r} of {where} is not understood: {error}"
                    if key == "allow":
                        self.problems.append(f"{problem.removesuffix('?')}. It allows nothing.")
                    else:
                        self._mistake(problem.removesuffix("?"), text)

    def _mistake(self, problem: str, text: object) -> None:
        reads = bool(re.search("read|grep", str(text), re.IGNORECASE))
        self.doubt, self.doubt_reads = problem, self.doubt_reads or reads
        self.problems.append(f"{problem}. Until that is mended, every {'call' if reads else 'change'} asks first.")


def _misspelt(name: str, tools: list[str]) -> str | None:
    """Only a near miss of a built-in tool counts, as a server's tools may arrive later."""
    if name in tools or "*" in name:
        return None
    from difflib import get_close_matches

    return "bash" if name in ("shell", "sh") else next(iter(get_close_matches(name, list(_KINDS), 1, 0.75)), None)
