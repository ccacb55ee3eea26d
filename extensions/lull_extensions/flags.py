"""The part of the command line that is left for extensions: their flags, and among them the words of the prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lull_runtime.errors import RegistrationError, SetupError, suggest

# Kept here, not in the command line's parser, so that a clash is found however the session is opened.
BUILT_IN = frozenset(
    {"help", "version", "print", "mode", "continue", "resume", "session", "fork", "no-session", "model", "thinking"}
    | {"list-models", "base-url", "api", "context-window", "extension", "no-extensions", "tools", "trust"}
    | {"max-steps", "max-cost", "heartbeat", "scopes", "theme", "demo"}
)
FlagValue = str | int | float | bool | None


@dataclass(frozen=True)
class Flag:
    name: str
    type: type
    default: FlagValue
    choices: tuple[str, ...]
    description: str
    extension: str


class Flags:
    def __init__(self, arguments: Sequence[str]) -> None:
        arguments = list(arguments)
        end = arguments.index("--") if "--" in arguments else len(arguments)
        self._arguments, self._literal = arguments[:end], arguments[end + 1 :]
        self.registered: dict[str, Flag] = {}

    def register(self, flag: Flag) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", flag.name) or flag.type not in (str, int, float, bool):
            raise RegistrationError(f"--{flag.name} needs a lower-case name and a type of str, int, float or bool")
        if flag.name in BUILT_IN or flag.name in self.registered:
            owner = self.registered[flag.name].extension if flag.name in self.registered else "Lull"
            raise RegistrationError(f"the flag --{flag.name} is taken by {owner}")
        self.registered[flag.name] = flag

    def forget(self, extension: str) -> None:
        self.registered = {name: flag for name, flag in self.registered.items() if flag.extension != extension}

    def value(self, name: str) -> FlagValue:
        return self._parse(only=name)[0].get(name, self.registered[name].default)

    def words(self) -> list[str]:
        """What is no flag. Raises SetupError for a flag that nothing registered, or a wrong value."""
        return self._parse(only=None)[1] + self._literal

    def _parse(self, only: str | None) -> tuple[dict[str, FlagValue], list[str]]:
        values: dict[str, FlagValue] = {}
        words, arguments = [], iter(self._arguments)
        for argument in arguments:
            found = re.fullmatch(r"(--?[A-Za-z][\w-]*)(?:=(.*))?", argument, re.DOTALL)
            if found is None:
                words.append(argument)
            elif (flag := self.registered.get(found[1].removeprefix("--"))) is None:
                if only is None:
                    known = [f"--{name}" for name in (*BUILT_IN, *self.registered)]
                    raise SetupError(f"unknown flag {found[1]}{suggest(found[1], known) or '; see lull --help'}")
            else:
                text = found[2] if found[2] is not None else "true" if flag.type is bool else next(arguments, None)
                if only in (None, flag.name):
                    values[flag.name] = _convert(flag, text)
        return values, words


def _convert(flag: Flag, text: str | None) -> FlagValue:
    kinds = {bool: "true or false", int: "a whole number", float: "a number", str: "a value"}
    expected = f"one of {', '.join(flag.choices)}" if flag.choices else kinds[flag.type]
    try:
        if text is None or (flag.choices and text not in flag.choices):
            raise ValueError
        return {"true": True, "false": False}[text.lower()] if flag.type is bool else flag.type(text)
    except (ValueError, KeyError):
        raise SetupError(f"--{flag.name} takes {expected}" + (f', not "{text}"' if text is not None else "")) from None
