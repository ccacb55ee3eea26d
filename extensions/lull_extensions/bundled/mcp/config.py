"""One server's configuration: checks its entry, fills in variables, and notes which of its values are secrets."""

import json
import math
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from lull import LullError, check_config

T = TypeVar("T")
Transport = Literal["stdio", "http", "sse"]

DEFAULT_TIMEOUT = 120.0
_MAX_TIMEOUT = 7200
_MIN_SECRET_LENGTH = 6
_MIN_KEY_IN_URL_PATH = 16  # a part of the path that is this long may be a key
_HIDDEN = "[hidden]"
_TRANSPORTS: dict[str, Transport] = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}:]+|input:[^}]*)(?::-(?P<default>[^}]*))?\}")
_PUBLIC_VARIABLES = (
    "HOME",
    "PWD",
    "USER",
    "userHome",
    "workspaceFolder",
    "CLAUDE_PLUGIN_ROOT",
    "CLAUDE_PLUGIN_DATA",
    "PLUGIN_ROOT",
    "PLUGIN_DATA",
)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def fold_spelling(word: str) -> str:
    """The word in lower case, without spaces, `-` and `_`."""
    return re.sub(r"[\s_-]", "", word).casefold()


# Other programs read the same files and take `80` for "80" and "true" for true, so these parsers do too.
# None of them quotes the value, which may be a secret.


def _parse_text(value: object) -> str:
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError("must hold text")
    return value


def _parse_list(value: object) -> list[str]:
    if not isinstance(value, list | tuple):
        raise ValueError('must be a list, as in ["one", "two"]')
    return [_parse_text(item) for item in value]


def _parse_table(value: object) -> dict[str, str]:
    if value == []:  # editors keep variables and headers as lists, and write an empty one where there are none
        return {}
    if not isinstance(value, Mapping):
        raise ValueError('must be an object, as in {"NAME": "value"}')
    table = {}
    for name, member in value.items():
        try:
            table[name] = _parse_text(member)
        except ValueError as error:
            raise ValueError(f'"{name}" {error}') from None
    return table


def _parse_command(value: object) -> str | list[str]:
    if isinstance(value, list):
        return _parse_list(value)
    return _parse_text(value)


def _parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false"):
        raise ValueError("must be true or false")
    return word == "true"


def _parse_timeout(value: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if seconds > 0 and seconds <= _MAX_TIMEOUT:
        return seconds
    raise ValueError(f"must be a number of seconds (not milliseconds), at most {_MAX_TIMEOUT}")


def _parse_port(value: object) -> int:
    text = _parse_text(value).strip()
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise ValueError("must be a number from 1 to 65535")
    return int(text)


def _parse_scopes(value: object) -> list[str]:
    if isinstance(value, str):
        value = [value]
    return " ".join(_parse_list(value)).replace(",", " ").split()


@dataclass
class OAuthOptions:
    """The schema of a server's `oauth`. Most servers need none of it."""

    clientId: str | None = field(default=None, metadata={"parse": _parse_text})
    clientSecret: str | None = field(default=None, repr=False, metadata={"parse": _parse_text})
    clientMetadataUrl: str | None = field(default=None, metadata={"parse": _parse_text})
    issuer: str | None = field(default=None, metadata={"parse": _parse_text})
    scopes: list[str] | None = field(default=None, metadata={"parse": _parse_scopes, "aliases": ("scope",)})
    callbackPort: int = field(default=0, metadata={"parse": _parse_port})
    grant: Literal["client_credentials"] | None = None


@dataclass
class ServerEntry:
    """The schema of one member of `mcpServers`. Its fields are spelled as the file's keys are."""

    type: str | None = field(default=None, metadata={"parse": _parse_text, "aliases": ("transport",)})
    command: str | list[str] | None = field(default=None, metadata={"parse": _parse_command})
    args: list[str] = field(default_factory=list, metadata={"parse": _parse_list})
    env: dict[str, str] = field(default_factory=dict, metadata={"parse": _parse_table})
    cwd: str = field(default="", metadata={"parse": _parse_text})
    url: str | None = field(default=None, metadata={"parse": _parse_text, "aliases": ("serverUrl", "httpUrl")})
    headers: dict[str, str] = field(default_factory=dict, metadata={"parse": _parse_table})
    timeout: float = field(default=DEFAULT_TIMEOUT, metadata={"parse": _parse_timeout})
    disabled: bool = field(default=False, metadata={"parse": _parse_switch})
    enabled: bool = field(default=True, metadata={"parse": _parse_switch})
    includeTools: list[str] | None = field(default=None, metadata={"parse": _parse_list})
    excludeTools: list[str] = field(default_factory=list, metadata={"parse": _parse_list})
    trustReadOnlyHint: bool = field(default=False, metadata={"parse": _parse_switch})
    direct: bool = field(default=False, metadata={"parse": _parse_switch})
    oauth: Any = None  # an `OAuthOptions`, or a switch
    description: Any = None


@dataclass
class ServerConfig:
    """All that is needed to start or reach a server, with its variables filled in."""

    name: str
    source: str  # where it was configured, for messages
    problem: str | None = None  # why it cannot be used
    disabled: bool = False
    transport: Transport = "stdio"
    argv: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    timeout: float = DEFAULT_TIMEOUT
    include: list[str] | None = None
    exclude: list[str] = field(default_factory=list)
    trust_hints: bool = False
    direct: bool = False  # its tools are never deferred
    description: str = ""
    oauth: OAuthOptions | None = None  # None if it has no login
    # Each with the text that is shown in its place. Tokens join them while the server runs.
    secrets: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def hide_secrets(self, text: str) -> str:
        """Replace each secret of this configuration in `text`."""
        secrets = [secret for secret in self.secrets if len(secret) >= _MIN_SECRET_LENGTH]
        if not secrets:
            return text
        secrets.sort(key=len, reverse=True)  # one secret may be the start of another
        pattern = "|".join(map(re.escape, secrets))
        return re.sub(pattern, lambda match: self.secrets[match[0]], text)


def read_server(
    name: str, given: object, source: str, variables: Mapping[str, str] | None, problems: list[str]
) -> ServerConfig:
    """Turn one member of `mcpServers` into a configuration. Without `variables`, values are taken literally.

    An unknown key is added to `problems`. Any other mistake becomes the configuration's `problem`.
    """
    config = ServerConfig(name.strip(), source)
    try:
        entry = _check_entry(config, given, problems)
        if entry is None:
            config.disabled = True
        else:
            _EntryReader(entry, config, variables, problems).read()
    except LullError as error:
        config.problem = f"{error} ({source})"
    return config


def _check_entry(config: ServerConfig, given: object, problems: list[str]) -> ServerEntry | None:
    """Check one server's entry. Returns `None` for a server that is turned off, whose values need not be right."""
    if not config.name or not isinstance(given, Mapping):
        raise LullError('a server needs a name and an object with a "command" or a "url"')
    entry, mistakes = _check_table(ServerEntry, given, config, problems)
    if entry.disabled or not entry.enabled:
        return None
    if mistakes:
        raise LullError("; ".join(mistakes))
    return entry


def _check_table(
    schema: type[T], given: Mapping[str, Any], config: ServerConfig, problems: list[str]
) -> tuple[T, list[str]]:
    """Return the table and its wrong values. Its unknown keys are added to `problems`."""
    checked = check_config(schema, given, any_spelling=True)
    mistakes = []
    for fault in checked.faults:
        if fault.unknown_key:
            problems.append(f'{config.source}: server "{config.name}": {fault.cause}')
        else:
            mistakes.append(fault.cause)
    assert checked.value is not None  # no key is required
    return checked.value, mistakes


class _EntryReader:
    """Fills in a configuration from a checked entry. Raises `LullError` for keys that do not fit together."""

    def __init__(
        self, entry: ServerEntry, config: ServerConfig, variables: Mapping[str, str] | None, problems: list[str]
    ) -> None:
        self._problems = problems
        self._entry = entry
        self._config = config
        self._variables = variables

    def read(self) -> None:
        """Fill in every field."""
        entry = self._entry
        config = self._config
        if entry.command is not None and entry.url is None:
            config.transport = self._transport("stdio", allowed=("stdio",))
            _refuse_unused("command", headers=entry.headers, oauth=entry.oauth)
            self._read_program(entry.command)
        elif entry.url is not None and entry.command is None:
            config.transport = self._transport("http", allowed=("http", "sse"))
            _refuse_unused("url", args=entry.args, env=entry.env, cwd=entry.cwd)
            self._read_url(entry.url)
            self._read_headers()
            config.oauth = self._read_oauth()
        else:
            raise LullError('it needs either a "command" or a "url"')
        config.timeout = entry.timeout
        config.direct = entry.direct
        config.description = str(entry.description or "")
        config.trust_hints = entry.trustReadOnlyHint
        config.exclude = self._expand_all(entry.excludeTools)
        if entry.includeTools is not None:
            config.include = self._expand_all(entry.includeTools)

    def _transport(self, default: Transport, allowed: tuple[Transport, ...]) -> Transport:
        if self._entry.type is None:
            return default
        transport = _TRANSPORTS.get(fold_spelling(self._entry.type))
        if transport is None or transport not in allowed:
            raise LullError('"type" must be "stdio" with a "command", or "http" or "sse" with a "url"')
        return transport

    def _read_program(self, command: str | list[str]) -> None:
        config = self._config
        words = self._command_words(command)
        if not words or not words[0]:
            raise LullError('"command" is empty')
        words += self._expand_all(self._entry.args)
        config.argv = [self._expand_home(word) for word in words]
        config.cwd = self._expand_home(self._expand(self._entry.cwd).strip()) or None
        config.env = {name: self._expand(value) for name, value in self._entry.env.items()}
        for name, value in config.env.items():
            config.secrets.setdefault(value, _as_variable(name))

    def _command_words(self, command: str | list[str]) -> list[str]:
        """A command without `args` that names no file is a whole line, and is split as a shell would split it."""
        if isinstance(command, list):
            return self._expand_all(command)
        program = self._expand(command).strip()
        if self._entry.args or os.path.exists(os.path.expanduser(program)):
            return [program]
        try:
            return self._expand_all(shlex.split(command))
        except ValueError:
            raise LullError('"command" has an unclosed quote; put its arguments in "args"') from None

    def _read_url(self, written: str) -> None:
        self._config.url = self._expand(written).strip()
        url = _split_http_url(self._config.url)
        if url is None:
            raise LullError('"url" must be an address such as https://example.com/mcp')
        secrets = [url.password or "", url.query]
        secrets += [part for part in url.path.split("/") if len(part) >= _MIN_KEY_IN_URL_PATH]
        secrets += [value for _, value in parse_qsl(url.query)]
        for secret in secrets:
            self._config.secrets[secret] = _HIDDEN
            self._config.secrets[unquote(secret)] = _HIDDEN

    def _read_headers(self) -> None:
        config = self._config
        config.headers = {name: self._expand(value).strip() for name, value in self._entry.headers.items()}
        for name, value in config.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                shown = name.partition(":")[0]  # the value may have been written into the name
                raise LullError(f'the header "{shown}" holds a character that HTTP does not allow')
            token = value.rpartition(" ")[2]  # as in "Bearer TOKEN"
            config.secrets[value] = _HIDDEN
            config.secrets[token] = _HIDDEN

    def _read_oauth(self) -> OAuthOptions | None:
        given = self._entry.oauth
        if any(name.lower() == "authorization" for name in self._entry.headers):
            if given:
                raise LullError('"oauth" has no effect with an Authorization header; remove one of them')
            return None
        if given is False:
            return None
        if given is None or given is True:
            return OAuthOptions()
        if not isinstance(given, Mapping):
            raise LullError('"oauth" must be false or an object, as in {"clientId": "ID"}')
        expanded = {key: self._expand(value) if isinstance(value, str) else value for key, value in given.items()}
        options, mistakes = _check_table(OAuthOptions, expanded, self._config, self._problems)
        if mistakes:
            raise LullError('in "oauth", ' + "; ".join(mistakes))
        if options.clientSecret:
            self._config.secrets.setdefault(options.clientSecret, _HIDDEN)
            if not options.clientId:
                raise LullError('in "oauth", "clientSecret" needs a "clientId"')
        elif options.grant:
            raise LullError('in "oauth", "grant" needs a "clientId" and a "clientSecret"')
        return options

    def _expand_home(self, word: str) -> str:
        if self._variables is None:
            return word
        return os.path.expanduser(word)

    def _expand_all(self, texts: list[str]) -> list[str]:
        return [self._expand(text) for text in texts]

    def _expand(self, text: str) -> str:
        """Fill in each `${NAME}` and `${NAME:-default}`, and note its value as a secret."""
        variables = self._variables
        if variables is None:
            return text

        def value_of(match: re.Match[str]) -> str:
            name = match["name"].strip()
            value = variables.get(name)
            if not value and match["default"] is not None:
                return match["default"]
            if value is None:
                raise LullError(f"{_as_variable(name)} is not set; export it, or give a default as in ${{NAME:-value}}")
            if name not in _PUBLIC_VARIABLES:
                self._config.secrets[value.strip()] = _as_variable(name)
            return value

        return _VARIABLE.sub(value_of, text)


def _refuse_unused(given_key: str, **values: object) -> None:
    for key, value in values.items():
        if value:
            raise LullError(f'"{key}" has no effect with a "{given_key}"; remove it')


def _as_variable(name: str) -> str:
    return "${" + name + "}"


def _split_http_url(text: str) -> SplitResult | None:
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except ValueError:  # from `urlsplit` or from `port`
        pass
    return None
