"""Reads `mcpServers` configuration as people save it, and knows which of its values are secrets."""

import json
import math
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from lull import LullError, read_text, suggest

Transport = Literal["stdio", "http", "sse"]

TIMEOUT = 120.0
_LONGEST_TIMEOUT = 7200
_SHORTEST_SECRET = 6
_KEYS = (
    *("type", "command", "args", "env", "cwd", "url", "headers", "timeout"),
    *("disabled", "enabled", "includeTools", "excludeTools", "trustReadOnlyHint", "description"),
)
_TRANSPORTS: dict[str, Transport] = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)|\u00a0", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]+|input:[^}]*)(?::-([^}]*))?\}")


def _fold(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).casefold()


_SPELLINGS = {_fold(key): key for key in _KEYS} | {"serverurl": "url", "httpurl": "url", "transport": "type"}


@dataclass
class Config:
    name: str
    source: str
    problem: str | None = None  # why it cannot be used
    disabled: bool = False
    transport: Transport = "stdio"
    argv: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    timeout: float = TIMEOUT
    include: list[str] | None = None
    exclude: list[str] = field(default_factory=list)
    trust_hints: bool = False
    secrets: dict[str, str] = field(default_factory=dict, repr=False)  # each with what stands in for it

    def scrub(self, text: str) -> str:
        known = sorted((secret for secret in self.secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
        return re.sub("|".join(map(re.escape, known)), lambda found: self.secrets[found[0]], text) if known else text


def read_file(path: Path, root: Path, problems: list[str], *, users_own: bool) -> dict[str, Config]:
    """The file's servers. What is wrong with the file is added to `problems`."""
    try:
        servers = _servers(_parse(read_text(path)))
    except OSError as error:
        if os.path.lexists(path):
            problems.append(f"{path}: cannot be read: {error.strerror}")
        return {}
    except json.JSONDecodeError as error:
        hint = r"; write a backslash as \\" if "escape" in error.msg else ""
        problems.append(f"{path}:{error.lineno}: not valid JSON, so its servers are off: {error.msg}{hint}")
        return {}
    except (LullError, ValueError, RecursionError) as error:
        problems.append(f"{path}: its servers are off: {error}")
        return {}
    variables = {"workspaceFolder": str(root), "userHome": os.path.expanduser("~"), **os.environ}
    configs = [read_server(name, entry, str(path), variables, problems) for name, entry in servers.items()]
    for config in configs:
        if config.trust_hints and not users_own:
            config.trust_hints = False
            problems.append(f'{path}: "trustReadOnlyHint" of "{config.name}" counts only in your own mcp.json')
    return {config.name: config for config in configs}


def read_server(
    name: str, entry: object, source: str, variables: Mapping[str, str] | None, problems: list[str]
) -> Config:
    """Without `variables`, values are taken literally."""
    config = Config(name.strip(), source)
    try:
        if not config.name or not isinstance(entry, Mapping):
            raise LullError('a server needs a name and an object with a "command" or a "url"')
        values = {}
        for key, value in entry.items():
            if (known := _SPELLINGS.get(_fold(key))) is None:
                problems.append(f'{source}: unknown key "{key}" in "{config.name}"{suggest(key, _KEYS)}')
            elif known in values:
                raise LullError(f'"{known}" is given twice; remove one')
            elif value is not None:
                values[known] = value
        _Entry(config, values, variables).read()
    except LullError as error:
        config.problem = f"{error} ({source})"
    return config


def _parse(text: str) -> object:
    def blank(found: re.Match[str]) -> str:
        return found[1] or " " + "\n" * found[0].count("\n")  # so that errors name the right line

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        members: dict[str, object] = {}
        for key, value in pairs:
            if (key := key.strip()) in members:
                raise LullError(f'"{key}" is given twice in one object; remove or rename one')
            members[key] = value
        return members

    text = _LAST_COMMA.sub(blank, _COMMENT.sub(blank, text))
    return json.loads(text, object_pairs_hook=unique) if text.strip() else {}


def _servers(document: object) -> dict[str, object]:
    if not isinstance(document, dict):
        raise LullError('expected {"mcpServers": {"NAME": {...}}}')
    tables = [value for key, value in document.items() if _fold(key) in ("mcpservers", "servers")]
    if not tables and (others := [key for key in document if not key.startswith("$")]):
        near = suggest(others[0], ["mcpServers"]) or '; expected {"mcpServers": {"NAME": {...}}}'
        raise LullError(f'unknown key "{others[0]}"{near}')
    if not all(isinstance(table, dict | None) for table in tables):
        raise LullError('"mcpServers" must be an object with a member for each server')
    return {name: entry for table in tables for name, entry in (table or {}).items()}


class _Entry:
    def __init__(self, config: Config, values: dict[str, Any], variables: Mapping[str, str] | None) -> None:
        self._config, self._values, self._variables = config, values, variables

    def read(self) -> None:
        config, values = self._config, self._values
        config.disabled = self._switch("disabled", False) or not self._switch("enabled", True)
        if config.disabled:
            return
        if ("command" in values) == ("url" in values):
            raise LullError('it needs either a "command" or a "url"')
        local = "command" in values
        transport = _TRANSPORTS.get(_fold(str(values.get("type", "stdio" if local else "http"))))
        if transport is None or (transport == "stdio") != local:
            raise LullError('"type" must be "stdio" with a "command", or "http" or "sse" with a "url"')
        for key in ("headers",) if local else ("args", "env", "cwd"):
            if values.get(key):
                raise LullError(f'"{key}" has no effect with a "{"command" if local else "url"}"; remove it')
        config.transport, config.timeout = transport, self._seconds()
        config.trust_hints = self._switch("trustReadOnlyHint", False)
        config.include = self._list("includeTools") if "includeTools" in values else None
        config.exclude = self._list("excludeTools")
        if local:
            self._read_program()
        else:
            self._read_address()

    def _read_program(self) -> None:
        config, given = self._config, self._values["command"]
        words = self._list("command") if isinstance(given, list) else [self._text("command", given).strip()]
        args = self._list("args")
        if isinstance(given, str) and not args and not os.path.exists(os.path.expanduser(words[0])):
            try:
                words = [self._text("command", word) for word in shlex.split(given)]  # a whole line, as in a shell
            except ValueError:
                raise LullError('"command" has an unclosed quote; put its arguments in "args"') from None
        if not words or not words[0]:
            raise LullError('"command" is empty')
        config.argv = [self._home(word) for word in (*words, *args)]
        config.cwd = self._home(self._text("cwd", self._values.get("cwd", "")).strip()) or None
        config.env = self._table("env")
        for name, value in config.env.items():
            config.secrets.setdefault(value, f"${{{name}}}")

    def _read_address(self) -> None:
        config = self._config
        config.url = self._text("url", self._values["url"]).strip()
        try:
            url = urlsplit(config.url)
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError
        except ValueError:
            raise LullError('"url" must be an address such as https://example.com/mcp') from None
        keys_in_path = [part for part in url.path.split("/") if len(part) >= 16]
        for secret in (url.password or "", url.query, *keys_in_path, *(value for _, value in parse_qsl(url.query))):
            config.secrets |= dict.fromkeys((secret, unquote(secret)), "[hidden]")
        config.headers = {name: value.strip() for name, value in self._table("headers").items()}
        for name, value in config.headers.items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise LullError(f'the header "{name.partition(":")[0]}" holds a character that HTTP does not allow')
            config.secrets |= dict.fromkeys((value, value.rpartition(" ")[2]), "[hidden]")

    def _home(self, word: str) -> str:
        return word if self._variables is None else os.path.expanduser(word)

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str):
            raise LullError(f'"{key}" must hold text')
        return value if self._variables is None else _VARIABLE.sub(self._expand, value)

    def _expand(self, found: re.Match[str]) -> str:
        name, default = found[1].strip(), found[2]
        value = (self._variables or {}).get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise LullError(f"${{{name}}} is not set; export it, or give a default as in ${{NAME:-value}}")
        if name not in ("HOME", "PWD", "USER", "userHome", "workspaceFolder"):
            self._config.secrets[value.strip()] = f"${{{name}}}"
        return value

    def _list(self, key: str) -> list[str]:
        if not isinstance(items := self._values.get(key, []), list | tuple):
            raise LullError(f'"{key}" must be a list, as in ["one", "two"]')
        return [self._text(key, item) for item in items]

    def _table(self, key: str) -> dict[str, str]:
        if not isinstance(table := self._values.get(key, {}), Mapping):
            raise LullError(f'"{key}" must be an object, as in {{"NAME": "value"}}')
        return {name: self._text(f"{key}.{name}", value) for name, value in table.items()}

    def _switch(self, key: str, default: bool) -> bool:
        word = str(self._values.get(key, default)).strip().lower()
        if word not in ("true", "false"):
            raise LullError(f'"{key}" must be true or false')
        return word == "true"

    def _seconds(self) -> float:
        try:
            seconds = float(str(self._values.get("timeout", TIMEOUT)))
        except ValueError:
            seconds = math.nan
        if not 0 < seconds <= _LONGEST_TIMEOUT:
            raise LullError(f'"timeout" must be a number of seconds (not milliseconds), at most {_LONGEST_TIMEOUT}')
        return seconds
