"""The part of the command line that is left for extensions: their flags, and among them the words of the prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from lull_runtime.errors import RegistrationError, SetupError, suggest
from lull_runtime.immutable import immutable

# Kept here, not in the command line's parser, so that a clash is found however the session is opened.
BUILT_IN = frozenset(
    {"help", "version", "print", "mode", "continue", "resume", "session", "fork", "no-session", "model", "thinking"}
    | {"list-models", "base-url", "api", "context-window", "extension", "no-extensions", "tools", "trust"}
    | {"max-steps", "max-cost", "heartbeat", "scopes", "theme", "demo"}
)
# Lull took these after extensions could have them, so an extension that has one still loads.
TAKEN_LATER = frozenset({"worktree", "detach", "attach", "stop", "system-prompt", "append-system-prompt"})
# Flags of the bundled extension "until", which give way to those of an extension that had the names first.
_GIVE_WAY = {"until": "until", "until-rounds": "until"}
_BUNDLED_WITH_VALUE = ("--permissions", "--until", "--until-rounds")
_ARGUMENT = re.compile(r"(?P<flag>--?[A-Za-z][\w-]*)(?:=(?P<value>.*))?", re.DOTALL)
_TYPE_NAMES: dict[type, str] = {bool: "true or false", int: "a whole number", float: "a number", str: "a value"}

FlagValue = str | int | float | bool | None


@immutable
class Flag:
    """A command-line flag that an extension registered."""

    name: str
    type: type
    default: FlagValue
    choices: tuple[str, ...]
    description: str
    extension: str

    def convert(self, text: str | None) -> FlagValue:
        """Turn what was typed into a value of the flag's type. Raises `SetupError`."""
        expected = f"one of {', '.join(self.choices)}" if self.choices else _TYPE_NAMES[self.type]
        if text is None:
            raise SetupError(f"--{self.name} takes {expected}")
        wrong = SetupError(f'--{self.name} takes {expected}, not "{text}"')
        if self.choices and text not in self.choices:
            raise wrong
        if self.type is bool:
            if text.lower() not in ("true", "false"):
                raise wrong
            return text.lower() == "true"
        try:
            value: FlagValue = self.type(text)
        except ValueError:
            raise wrong from None
        return value


@dataclass
class _Parsed:
    """A command line, sorted into the values of flags and the other words."""

    values: dict[str, FlagValue] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)


def likely_words(arguments: Sequence[str]) -> list[str]:
    """Guess the words of the prompt, before any extension has said which of its flags take a value."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    words = []
    after_unknown_flags = []
    open_flag = ""  # the argument before, if that is a flag without "="
    for argument in arguments[:end]:
        found = _ARGUMENT.fullmatch(argument)
        if found is None and not open_flag:
            words.append(argument)
        elif found is None and open_flag not in _BUNDLED_WITH_VALUE:
            after_unknown_flags.append(argument)
        open_flag = found["flag"] if found and found["value"] is None else ""
    words += arguments[end + 1 :]
    return words or after_unknown_flags[-1:]


class Flags:
    """The registered flags, and the arguments that give their values."""

    def __init__(self, arguments: Sequence[str]) -> None:
        arguments = list(arguments)
        end = arguments.index("--") if "--" in arguments else len(arguments)
        self._arguments = arguments[:end]
        self._literal = arguments[end + 1 :]
        self.registered: dict[str, Flag] = {}
        self._displaced: dict[str, Flag] = {}

    def register(self, flag: Flag) -> None:
        """Add a flag. Raises `RegistrationError` if it is malformed or its name is taken."""
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", flag.name) or flag.type not in _TYPE_NAMES:
            raise RegistrationError(f"--{flag.name} needs a lower-case name and a type of str, int, float or bool")
        holder = self.registered.get(flag.name)
        if holder and holder.extension == _GIVE_WAY.get(flag.name) and holder.extension != flag.extension:
            self._displaced[flag.name] = holder
        elif holder:
            raise RegistrationError(f"the flag --{flag.name} is taken by {holder.extension}")
        if flag.name in BUILT_IN:
            raise RegistrationError(f"the flag --{flag.name} is taken by Lull")
        self.registered[flag.name] = flag

    def forget(self, extension: str) -> None:
        """Remove the flags of an extension that is being unloaded."""
        self.registered = {name: flag for name, flag in self.registered.items() if flag.extension != extension}
        self._displaced = {name: flag for name, flag in self._displaced.items() if flag.extension != extension}
        for name in self._displaced.keys() - self.registered.keys():
            self.registered[name] = self._displaced.pop(name)

    def value(self, name: str, asker: str | None = None) -> FlagValue:
        """The value given for a registered flag, or its default. Raises `SetupError` for a wrong value."""
        displaced = self._displaced.get(name)
        if displaced and displaced.extension == asker:
            return displaced.default
        return self._parse(only=name).values.get(name, self.registered[name].default)

    def words(self) -> list[str]:
        """The arguments that are not flags. Raises `SetupError` for a flag that nothing registered or a wrong value."""
        return self._parse(only=None).words + self._literal

    def _parse(self, only: str | None) -> _Parsed:
        """Split the arguments into flags and words. `only` skips the other flags, whose extensions may load later."""
        parsed = _Parsed()
        arguments = iter(self._arguments)
        for argument in arguments:
            found = _ARGUMENT.fullmatch(argument)
            if found is None:
                parsed.words.append(argument)
                continue
            flag = self.registered.get(found["flag"].removeprefix("--"))
            if flag is None:
                if only is None:
                    raise self._unknown(found["flag"])
                continue
            text = found["value"]
            if text is None:
                text = "true" if flag.type is bool else next(arguments, None)
            if only in (None, flag.name):
                parsed.values[flag.name] = flag.convert(text)
        return parsed

    def _unknown(self, typed: str) -> SetupError:
        known = [f"--{name}" for name in (*BUILT_IN, *TAKEN_LATER, *self.registered)]
        return SetupError(f"unknown flag {typed}{suggest(typed, known) or '; see lull --help'}")
