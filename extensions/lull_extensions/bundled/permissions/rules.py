"""The allow, ask and deny rules of the settings, and what becomes of a mistake in them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lull import ExtensionAPI, LullError, match_name

from . import shell
from .patterns import PathPattern, match_word
from .places import Target

LISTS = ("allow", "ask", "deny")
Kind = Literal["read", "edit", "bash", "other"]
_RULE = re.compile(r"\s*(?P<tool>[\w*-]+)\s*(?:\((?P<pattern>.*)\))?\s*", re.DOTALL)
_KINDS: dict[str, Kind] = {"read": "read", "grep": "read", "edit": "edit", "write": "edit", "bash": "bash"}


@dataclass(frozen=True)
class Action:
    """What a tool call would do, in the terms that rules use."""

    tool: str
    read_only: bool
    kind: Kind = "other"
    target: Target | None = None
    command: str | None = None

    @classmethod
    def of_call(cls, tool: str, args: dict[str, Any], cwd: Path, read_only: bool, is_shell: bool = False) -> "Action":
        """Read the action from a call's arguments. Raises ToolError if a file tool's path cannot be one."""
        kind: Kind = "bash" if is_shell else _KINDS.get(tool, "other")
        default_path = "." if tool in ("grep", "find", "ls") else None
        path = args.get("path", default_path)
        target = None
        # Another tool's `path` need not be a file's.
        if isinstance(path, str) and (kind != "other" or "\0" not in path):
            target = Target.resolve(cwd, path)
        command = args.get("command")
        if not isinstance(command, str):
            command = None

        # An extension may have replaced a built-in tool with one that takes other arguments.
        if kind == "bash":
            fits_its_kind = command is not None
        else:
            should_be_read_only = kind == "read"
            fits_its_kind = target is not None and read_only == should_be_read_only
        if not fits_its_kind:
            kind = "other"
        return cls(tool, read_only, kind, target, command)


class Rule:
    """One rule: `tool`, `bash(command)`, `bash(prefix *)`, `read(pattern)` or `edit(pattern)`. Raises ValueError."""

    def __init__(self, text: object, root: Path) -> None:
        match = _RULE.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise ValueError('write it as "tool" or "tool(pattern)"')
        self.text = match[0].strip()
        self.tool = match["tool"].casefold()
        self.kind = _KINDS.get(self.tool)
        self.path: PathPattern | None = None
        self._command: str | None = None
        self._prefix: list[str] | None = None
        if match["pattern"] is not None:
            self._read_pattern(match["pattern"].strip(), root)

    def surely_matches(self, action: Action) -> bool:
        """For allowing: there is no doubt that the action is what the rule means."""
        if self.path:
            return action.kind == self.kind and action.target is not None and self.path.surely_matches(action.target)
        if self._command is None and self._prefix is None:
            return self._names_tool(action)
        if action.kind != "bash" or action.command is None:
            return False
        if self._prefix is None:
            return action.command.strip() == self._command
        words = shell.simple_words(action.command) or []
        return words[: len(self._prefix)] == self._prefix

    def may_match(self, action: Action) -> bool:
        """For asking and denying: the action may be what the rule means."""
        if self.path:
            # What must not be read must not be edited either, because an edit shows the file.
            applies = self.kind == "read" or not action.read_only
            return applies and action.target is not None and self.path.may_match(action.target)
        if self._command is None and self._prefix is None:
            return self._names_tool(action)
        if action.command is None:
            return False
        rule_command = self._command or ""
        rule_words = self._prefix or shell.simple_words(rule_command)
        if not rule_words:  # the rule is no plain command, so its text is looked for
            return _single_spaced(rule_command) in _single_spaced(action.command)
        wanted = " ".join(rule_words).split()  # an invocation's quoted words are split too
        return any(_has_words(words, wanted) for words in shell.invocations(action.command))

    def is_word_for_word(self, action: Action) -> bool:
        """Whether the rule spells out the action's whole command."""
        return self._command is not None and self.surely_matches(action)

    def _read_pattern(self, pattern: str, root: Path) -> None:
        if self.kind is None:
            raise ValueError("only bash, read and edit take a pattern")
        if not pattern or "\0" in pattern:
            raise ValueError("its pattern is empty")
        if self.kind != "bash":
            self.path = PathPattern(pattern, root)
        elif pattern.endswith((" *", ":*")):
            self._prefix = shell.simple_words(pattern[:-2])
            if not self._prefix:
                raise ValueError("a prefix must be the first words of one plain command")
        elif pattern != "*":  # bash(*) is the same as bash
            self._command = pattern

    def _names_tool(self, action: Action) -> bool:
        if self.tool == self.kind and self.kind == action.kind:
            return True  # "read" includes grep, and "edit" includes write
        return match_name(action.tool.casefold(), self.tool)


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _has_words(words: list[str], wanted: list[str]) -> bool:
    """Whether it is the wanted program, with the wanted arguments in order and any others between them."""
    if not wanted or not match_word(shell.program_name(words[0]), shell.program_name(wanted[0])):
        return False
    missing = wanted[1:]
    for word in words[1:]:
        if missing and match_word(word, missing[0]):
            del missing[0]
    return not missing


@dataclass
class Rules:
    """The rules of the user and of a trusted project, and the mistakes in them."""

    lists: dict[str, list[Rule]] = field(default_factory=lambda: {name: [] for name in LISTS})
    problems: list[str] = field(default_factory=list)
    doubt: str | None = None  # a mistake that may have been meant to forbid something
    doubt_covers_reads: bool = False

    @classmethod
    def load(cls, pi: ExtensionAPI, root: Path) -> "Rules":
        """Read both settings files. Their rules add up, so that a project cannot drop a rule of the user's."""
        rules = cls()
        tools = [tool.name.casefold() for tool in pi.tools()]
        for level in ("user", "project"):
            try:
                table = pi.read_settings(level)
            except LullError as error:
                rules._add_doubt(f"the {level} settings may hold rules, but cannot be read ({error})", "")
                continue
            for key, value in table.items():
                where = f"{key} in the {level} settings"
                if key in LISTS:
                    texts = value if isinstance(value, list) else [value]
                    for text in texts:
                        rules._add_rule(key, text, where, root, tools)
                elif key != "mode":
                    rules._add_doubt(f"{where} is unknown, and may have been meant to forbid something", value)
        return rules

    def _add_rule(self, list_name: str, text: object, where: str, root: Path, tools: list[str]) -> None:
        try:
            rule = Rule(text, root)
            _refuse_misspelt_tool(rule.tool, tools)
        except ValueError as error:
            problem = f"the rule {text!r} of {where} is not understood: {error}".removesuffix("?")
            if list_name == "allow":
                self.problems.append(f"{problem}. It allows nothing.")
            else:
                self._add_doubt(problem, text)
        else:
            self.lists[list_name].append(rule)

    def _add_doubt(self, problem: str, written: object) -> None:
        """Make every change ask, and every read too if what was `written` mentions reading."""
        self.doubt = problem
        what_asks = "change"
        if re.search("read|grep", str(written), re.IGNORECASE):
            self.doubt_covers_reads = True
            what_asks = "call"
        self.problems.append(f"{problem}. Until that is fixed, every {what_asks} asks first.")


def _refuse_misspelt_tool(name: str, tools: list[str]) -> None:
    """Only a near miss of a built-in tool counts, because a server's tools may arrive later."""
    if name in tools or "*" in name:
        return
    from difflib import get_close_matches

    meant = get_close_matches(name, list(_KINDS), n=1, cutoff=0.75)
    if name in ("shell", "sh"):
        meant = ["bash"]
    if meant:
        raise ValueError(f'there is no such tool; did you mean "{meant[0]}"?')
