"""What a hook is, and how the `hooks` table of a settings file is read."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lull import in_main_checkout, match_name, nearest_name, one_line

from .places import Place
from .tool_names import RULE, ClaudeCall

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest")
EVENTS = (
    *TOOL_EVENTS,
    "UserPromptSubmit",
    "Stop",
    "SubagentStop",
    "SessionStart",
    "SessionEnd",
    "PreCompact",
    "PostCompact",
    "Notification",
)
DEFAULT_TIMEOUT = 600.0
_SHAPE = '[{"matcher": "Bash", "hooks": [{"type": "command", "command": "./check.sh"}]}]'
_KEYS = ("type", "command", "args", "timeout", "if", "async", "once", "statusMessage", "onFailure", "description")
_GUARDED_TOOLS = ("bash", "read", "edit", "write")
_PLAIN_NAMES = re.compile(r"[\w\s|,-]+")
_WORD = re.compile(r"[^\s;|&<>()]+")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


@dataclass(frozen=True, eq=False)
class Hook:
    """One command, and when it runs."""

    place: Place
    file: Path
    event: str
    matcher: str
    command: str
    args: Sequence[str] | None = None  # if given, `command` is a program and no shell is used
    timeout: float = DEFAULT_TIMEOUT
    condition: str = ""  # a rule such as "Bash(git *)"
    in_background: bool = False
    once: bool = False
    status: str = ""  # shown while it runs
    failure_blocks: bool = False

    @property
    def command_line(self) -> str:
        """The whole command, for the user."""
        return " ".join([self.command, *(self.args or ())])

    @property
    def trigger(self) -> str:
        """The event, and what narrows it."""
        return " ".join(filter(None, [self.event, self.matcher, self.condition]))

    @property
    def label(self) -> str:
        """What a message calls it."""
        return f"the {self.event} hook `{one_line(self.command_line, 60)}`"

    def matches(self, names: Sequence[str]) -> bool:
        """Whether the matcher takes one of the names. An event without names has no use for a matcher."""
        if self.matcher in ("", "*") or not names:
            return True
        if _PLAIN_NAMES.fullmatch(self.matcher):
            return any(name.lower() in _names_in(self.matcher) for name in names)
        return any(re.search(self.matcher, name) for name in names)

    def applies_to(self, call: ClaudeCall) -> bool:
        """Whether the call passes the matcher and the `if` rule. In doubt it does, as the hook may be a guard."""
        names = (call.name, *call.other_names)
        rule = RULE.fullmatch(self.condition)
        if not self.matches(names):
            return False
        if rule is None:
            return True
        if not any(match_name(name, rule["tool"]) for name in names):
            return False
        subject = call.input.get("command", call.input.get("file_path"))
        if not rule["pattern"] or not isinstance(subject, str):
            return True
        # It may match anywhere: in a later part of a chain, or at the end of an absolute path.
        pattern = re.sub(r"[ :]\*$", "", rule["pattern"]).replace("**/", "").lstrip("./~")
        position = 0
        text = " ".join(subject.split())
        for piece in pattern.split("*"):
            position = text.find(piece, position)
            if position < 0:
                return False
        return True

    def fingerprint(self) -> str:
        """A digest that changes when the hook does, or a script that its command names."""
        what = [str(in_main_checkout(self.file)), self.trigger, self.command, self.args]
        digest = hashlib.sha256(json.dumps(what).encode())
        for script in self._scripts():
            with suppress(OSError):
                digest.update(script.read_bytes())
        return digest.hexdigest()

    def _scripts(self) -> Iterator[Path]:
        home = self.place.project or self.place.folder
        line = re.sub("[\"']", "", self.command_line)
        for word in _WORD.findall(line):
            relative = re.sub(r"^\$\{?CLAUDE_PROJECT_DIR\}?/", "", word)
            path = home / os.path.expanduser(os.path.expandvars(relative))
            is_script = path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK)
            if is_script and path.is_relative_to(home) and os.path.isfile(path):
                yield path


@dataclass
class HookTable:
    """The hooks of one file, with what is wrong in it and what Lull lacks."""

    place: Place
    file: Path
    hooks: list[Hook] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)

    def read(self, table: object) -> None:
        """Take in the value of `hooks`. A mistake costs only the hook that it is in."""
        if not isinstance(table, dict):
            self.problems.append(f'{self.file}: its hooks are off: write "hooks" as {{"PreToolUse": {_SHAPE}}}')
            return
        for written, groups in table.items():
            event = event_named(written)
            if event is None:
                meant = nearest_name(written, EVENTS)
                hint = f' (did you mean "{meant}"?)' if meant else ""
                self.unsupported.append(f"{written} hooks{hint}")
                continue
            for group in _as_list(groups):
                self._read_group(event, group)

    def _read_group(self, event: str, group: object) -> None:
        if not isinstance(group, dict):
            self._refuse(event, f"write it as {_SHAPE}")
            return
        if "hooks" in group:
            handlers = _as_list(group["hooks"])
            self._name_unknown_keys(event, group, ("matcher", "hooks", "description"))
        else:  # the matcher and the command side by side, as some other agents have them
            handlers = [{key: value for key, value in group.items() if key != "matcher"}]
        for handler in handlers:
            try:
                self._read_handler(event, group.get("matcher") or "", handler)
            except ValueError as error:
                self._refuse(event, str(error))

    def _read_handler(self, event: str, matcher: object, handler: object) -> None:
        if not isinstance(handler, dict):
            raise ValueError(f"write it as {_SHAPE}")
        kind = str(handler.get("type", "command")).strip().lower()
        if kind != "command":
            self.unsupported.append(f'a {event} hook of the type "{kind}"')
            return
        self._name_unknown_keys(event, handler, _KEYS)
        command = handler.get("command")
        args = handler.get("args")
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise ValueError('it needs a "command", as text')
        if re.search("[\ud800-\udfff]", f"{command}{args}"):
            raise ValueError("its command has an escape that is no character")
        if args is not None and not (isinstance(args, list) and all(isinstance(word, str) for word in args)):
            raise ValueError('"args" must be a list of strings')
        hook = Hook(
            self.place,
            self.file,
            event,
            _checked_matcher(matcher),
            command.strip(),
            args,
            timeout=_checked_timeout(handler.get("timeout")),
            condition=_checked_condition(handler.get("if") or ""),
            in_background=_checked_choice(handler, "async", ("false", "true")) == "true",
            once=_checked_choice(handler, "once", ("false", "true")) == "true",
            status=str(handler.get("statusMessage") or ""),
            failure_blocks=_checked_choice(handler, "onFailure", ("continue", "block")) == "block",
        )
        self.hooks.append(hook)
        if event in TOOL_EVENTS and _PLAIN_NAMES.fullmatch(hook.matcher):
            self._name_misspelt_tools(hook.matcher)

    def _name_misspelt_tools(self, matcher: str) -> None:
        """Note the tools in a matcher that look misspelt. Other unknown names may be those of extensions."""
        for name in _names_in(matcher):
            meant = nearest_name(name, _GUARDED_TOOLS, similarity=0.75)
            if meant and name != meant:
                self.unsupported.append(f'the tool "{name}" in a matcher (did you mean "{meant.title()}"?)')

    def _name_unknown_keys(self, event: str, table: dict[str, Any], known: Sequence[str]) -> None:
        self.unsupported += [f'"{key}" in a {event} hook' for key in table if key not in known]

    def _refuse(self, event: str, cause: str) -> None:
        self.problems.append(f"{self.file}: a {event} hook is off: {cause}")


def event_named(written: str) -> str | None:
    """The event of this name in any letter case, if Lull has it."""
    folded = written.strip().replace("_", "").lower()
    return next((event for event in EVENTS if event.lower() == folded), None)


def _names_in(matcher: str) -> list[str]:
    return [name.strip().lower() for name in re.split("[|,]", matcher)]


def _as_list(value: object) -> list[object]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _checked_matcher(matcher: object) -> str:
    if not isinstance(matcher, str):
        raise ValueError('"matcher" must be text, such as "Edit|Write"')
    matcher = matcher.strip()
    if matcher != "*":
        try:
            re.compile(matcher)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f'the matcher "{matcher}" is no regular expression ({error})') from None
    return matcher


def _checked_timeout(timeout: object) -> float:
    if timeout is None:
        return DEFAULT_TIMEOUT
    with suppress(ValueError):
        seconds = float(str(timeout))
        if seconds > 0 and math.isfinite(seconds):
            return min(seconds, 86_400)
    raise ValueError(f'"timeout" must be a number of seconds above 0, not {timeout!r}')


def _checked_condition(condition: object) -> str:
    if not isinstance(condition, str) or (condition and not RULE.fullmatch(condition)):
        raise ValueError('"if" must be a rule such as "Bash(git *)"')
    return condition


def _checked_choice(handler: dict[str, Any], key: str, choices: Sequence[str]) -> str:
    """The value of `key` in lower case; the first of `choices` if it is not given."""
    value = str(handler.get(key, choices[0])).strip().lower()
    if value not in choices:
        raise ValueError(f'"{key}" must be {" or ".join(choices)}, not {handler[key]!r}')
    return value
