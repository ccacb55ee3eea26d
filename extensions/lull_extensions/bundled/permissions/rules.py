"""The allow, ask and deny rules of the settings, and what becomes of a mistake in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from lull import ExtensionAPI, LullError, match_name, nearest_name

from . import shell
from .actions import KINDS, Action
from .parts import Part, program_name
from .patterns import PathPattern, match_word
from .prefixes import plain_words

LISTS = ("allow", "ask", "deny")
_RULE = re.compile(r"\s*(?P<tool>[\w*-]+)\s*(?:\((?P<pattern>.*)\))?\s*", re.DOTALL)


class Rule:
    """One rule: `tool`, `bash(command)`, `bash(prefix *)`, `read(pattern)` or `edit(pattern)`. Raises ValueError."""

    def __init__(self, text: object, root: Path, source: str = "") -> None:
        match = _RULE.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise ValueError('write it as "tool" or "tool(pattern)"')
        self.text = match[0].strip()
        self.source = source  # the file, if it is none of Lull's settings
        self.tool = match["tool"].casefold()
        self.kind = KINDS.get(self.tool)
        self.path: PathPattern | None = None
        self._host: str | None = None
        self._command: str | None = None
        self._prefix: list[str] | None = None
        if match["pattern"] is not None:
            self._read_pattern(match["pattern"].strip(), root)

    @classmethod
    def for_command(cls, command: str, root: Path) -> "Rule":
        """The rule for just this command, even one that ends in a star."""
        rule = cls("bash", root)
        rule.text = f"bash({command})"
        rule._command = command
        return rule

    def moved(self, old_root: Path, root: Path) -> "Rule":
        """The same rule for another checkout of the project."""
        if self.path is None:
            return self
        return Rule(self.text.replace(f"{old_root}/", f"{root}/"), root, self.source)

    def surely_matches(self, action: Action) -> bool:
        """For allowing: there is no doubt that the whole action is what the rule means."""
        if self._host:
            return self._names_host(action.host)
        if self.path:
            return action.kind == self.kind and action.target is not None and self.path.surely_matches(action.target)
        if self._command is None and self._prefix is None:
            return self._names_tool(action)
        return self.is_word_for_word(action)

    def covers_part(self, part: Part) -> bool:
        """For allowing: there is no doubt that this part of a command is what the rule means."""
        words = plain_words(part)
        if words is None:
            return False
        if self._prefix:
            return words[: len(self._prefix)] == self._prefix
        # Quotes change what a wildcard means, and are gone from the words.
        if self._command is None or re.search(r"[*?[~]", self._command):
            return False
        return words == shell.simple_words(self._command)

    def may_match(self, action: Action) -> bool:
        """For asking and denying: the action may be what the rule means."""
        if self._host:
            without_port = re.sub(r":\d+$", "", action.host or "")
            return self._names_host(action.host) or self._names_host(without_port)
        if self.path:
            if action.kind == "bash":
                if self.kind == "read" and any(map(self.path.may_match, action.existing_files)):
                    return True
                return any(map(self.path.may_match, action.changed_files))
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
        return any(_has_words(part, rule_words) for part in action.script.parts)

    def is_word_for_word(self, action: Action) -> bool:
        """Whether the rule spells out the action's whole command."""
        return action.kind == "bash" and action.command is not None and action.command.strip() == self._command

    def _read_pattern(self, pattern: str, root: Path) -> None:
        if self.tool == "web_fetch":
            if not pattern or "/" in pattern:
                raise ValueError("its pattern must be a host, such as docs.python.org")
            self._host = pattern.lower()
            return
        if self.kind is None:
            raise ValueError("only bash, read, edit and web_fetch take a pattern")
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

    def _names_host(self, host: str | None) -> bool:
        if not host or not self._host:
            return False
        return host == self._host or ("*" in self._host and match_name(host, self._host))

    def _names_tool(self, action: Action) -> bool:
        if self.tool == self.kind and self.kind == action.kind:
            return True  # "read" includes grep, and "edit" includes write
        if self.tool == "write" and action.tool == "apply_patch":
            return True  # a patch can do all that write can
        return match_name(action.tool.casefold(), self.tool)


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _has_words(part: Part, wanted: list[str]) -> bool:
    """Whether it is the wanted program, with the wanted arguments in order and any others between them."""
    words = [*part.assignments, *part.words] if re.match(r"\w+=", wanted[0]) else list(part.words)
    if not words or not any(match_word(program_name(text), program_name(wanted[0])) for text in words[0].values):
        return False
    missing = wanted[1:]
    if part.program == "git" and missing and missing[0].isalpha():
        # `git stash push` is no `git push`.
        subcommand = shell.git_subcommand(part).words[:1]
        if not any(missing[0] in word.values for word in subcommand):
            return False
    for before, word in pairwise(words):
        is_message = word.is_quoted and before.text in ("-m", "--message") and before.text not in wanted
        for text in [] if is_message else word.values:
            if missing and match_word(text, missing[0]):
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

    def moved(self, old_root: Path, root: Path) -> "Rules":
        """The rules for another checkout of the project. What they forbid in the first one stays forbidden."""
        lists = {name: [rule.moved(old_root, root) for rule in rules] for name, rules in self.lists.items()}
        for name in ("ask", "deny"):
            lists[name] += [rule for rule in self.lists[name] if rule.path]
        return Rules(lists, [], self.doubt, self.doubt_covers_reads)

    def replace_source(self, source: str, table: Mapping[str, Sequence[str]], root: Path) -> None:
        """Take the deny and ask rules that another extension read from `source`, in place of its earlier ones."""
        for name in ("ask", "deny"):
            self.lists[name] = [rule for rule in self.lists[name] if rule.source != source]
            for text in table.get(name, ()):
                self._add_rule(name, text, f"{name} in {source}", root, list(KINDS), source)

    def first_match(self, list_name: str, action: Action) -> Rule | None:
        """The first rule of "deny" or "ask" that may match."""
        return next((rule for rule in self.lists[list_name] if rule.may_match(action)), None)

    def _add_rule(
        self, list_name: str, text: object, where: str, root: Path, tools: list[str], source: str = ""
    ) -> None:
        try:
            rule = Rule(text, root, source)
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
    """Raise `ValueError` for a near miss of a built-in tool. Other names pass, as a server's tools may come later."""
    if name in tools or "*" in name:
        return
    meant = nearest_name(name, KINDS, similarity=0.75)
    if name in ("shell", "sh"):
        meant = "bash"
    if meant:
        raise ValueError(f'there is no such tool; did you mean "{meant}"?')
