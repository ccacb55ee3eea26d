"""`lull mcp`: adds, lists and removes MCP servers in their configuration files."""

import os
import shlex
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lull._cli.arguments import current_folder
from lull._cli.mcp_arguments import parse
from lull._process.console import DONE, FAILED, print_error, print_line
from lull_extensions.bundled.mcp.config import ServerConfig, read_server
from lull_extensions.bundled.mcp.config_file import (
    is_table_key,
    read_config_file,
    server_entries,
    variables_in,
)
from lull_runtime.config.json_edits import remove_member, set_member
from lull_runtime.config.json_files import parse_json, read_json
from lull_runtime.errors import SetupError, StorageError, suggest
from lull_runtime.messages import Json
from lull_runtime.system import files
from lull_runtime.system.encodings import Encoding, detect
from lull_runtime.system.locks import file_lock
from lull_runtime.system.paths import Paths, project_root
from lull_runtime.system.safe_text import one_line
from lull_runtime.system.user_files import save_file

RECONNECT_HINT = "A running Lull follows after /mcp reconnect."


class ServerFiles:
    """The user's and the project's files of servers. Of servers with one name, the later file's wins."""

    def __init__(self, paths: Paths, root: Path) -> None:
        self.root = root
        self.user = paths.config / "mcp.json"
        self.project = [root / ".mcp.json"]
        if os.path.realpath(root / ".lull") != os.path.realpath(paths.config):
            self.project.append(root / ".lull" / "mcp.json")
        self._lock = paths.data / "mcp.lock"

    def in_scope(self, scope: str | None) -> list[Path]:
        """The files of "user" or "project", or all."""
        return {"user": [self.user], "project": self.project, None: [self.user, *self.project]}[scope]

    def read(self, problems: list[str]) -> dict[Path, dict[str, ServerConfig]]:
        """Each file's servers by name. What is wrong with a file is added to `problems`."""
        return {
            path: read_config_file(path, self.root, problems, is_users_own=path == self.user)
            for path in self.in_scope(None)
        }

    def edit(self, path: Path, change: Callable[[str], str]) -> None:
        """Change a file's text, and keep its encoding. A file with a mistake is refused and left as it is."""
        with file_lock(self._lock):
            _entries(path)
            exists = path.exists()
            data = files.read_regular(path) if exists else b""
            encoding = detect(data) or Encoding()
            changed = encoding.encode(change(encoding.decode(data)))
            if path == self.user and not exists:  # it may come to hold keys
                files.make_private_dir(path.parent)
                files.write_whole(path, changed, mode=0o600)
            else:
                save_file(path, changed)


def run(argv: list[str]) -> int:
    """Run the subcommand with the arguments after its name, and return the exit status."""
    flags = parse(argv)
    server_files = ServerFiles(Paths.locate(), project_root(current_folder()))
    try:
        if flags.action == "add":
            _add(server_files, flags)
        elif flags.action == "remove":
            _remove(server_files, flags.name.strip(), flags.scope)
        else:
            return _list(server_files)
    except OSError as error:
        raise StorageError(f"{error.filename or 'lull mcp'}: {error.strerror or error}") from None
    print_line(RECONNECT_HINT)
    return DONE


def _list(server_files: ServerFiles) -> int:
    problems: list[str] = []
    by_file = server_files.read(problems)
    winners = {name: path for path, configs in by_file.items() for name in configs}
    width = max(map(len, winners), default=0)
    for path, configs in by_file.items():
        if configs:
            print_line(str(path) if path == server_files.user else f"{path} (used once the project is trusted)")
        for name, config in configs.items():
            replaced = "" if winners[name] == path else f"  (replaced by the one in {winners[name]})"
            print_line(f"  {name:<{width}}  {_describe(config)}{replaced}")
    if not winners and not problems:
        print_line("No MCP servers are configured; see lull mcp add --help.")
    for problem in problems:
        print_error(problem)
    return FAILED if problems else DONE


def _describe(config: ServerConfig) -> str:
    if config.disabled:
        return "disabled"
    if config.problem:
        return f"cannot be used: {config.problem}"
    where = config.url or shlex.join(config.argv)
    return f"{config.transport}  {one_line(config.hide_secrets(where), 300)}"


def _add(server_files: ServerFiles, flags: Namespace) -> None:
    name = flags.name.strip()
    entry = _new_entry(flags)
    # Taken literally, as a variable may be set only where Lull is run.
    problem = read_server(name, entry, "not added", None, []).problem
    if problem and "${" not in flags.url:
        raise SetupError(problem)
    path = server_files.in_scope(flags.scope or "user")[0]
    server_files.edit(path, partial(_with_server, path, name, entry))
    print_line(f'Added "{name}" to {path}.')

    problem = read_server(name, entry, str(path), variables_in(server_files.root), []).problem
    if problem:
        print_error(f"it cannot be used yet: {problem}")
    values = [*entry.get("env", {}).values(), *entry.get("headers", {}).values()]
    if path != server_files.user and any("${" not in value for value in values):
        print_line("That file is usually committed. Write a secret as '${VARIABLE}' to keep it out.")


def _new_entry(flags: Namespace) -> Json:
    if bool(flags.url) == bool(flags.command):
        raise SetupError("give either a URL, or -- and a command; see lull mcp --help")
    entry: Json
    if flags.url:
        entry = {"type": flags.transport or "http", "url": flags.url}
    else:
        program, *args = flags.command
        if "/" in program and flags.scope != "project" and os.path.exists(program):
            program = os.path.abspath(program)  # the user's servers start in every project
        entry = {"type": flags.transport or "stdio", "command": program, "args": args}
    if flags.env:
        entry["env"] = _pairs(flags.env, "=", "--env takes NAME=VALUE")
    if flags.header:
        headers = _pairs(flags.header, ":", "--header takes 'NAME: VALUE'")
        entry["headers"] = {name: value.strip() for name, value in headers.items()}
    if flags.direct:
        entry["direct"] = True
    return entry


def _pairs(given: list[str], separator: str, usage: str) -> dict[str, str]:
    pairs = {}
    for text in given:
        name, found, value = text.partition(separator)
        if not (found and name.strip()):
            raise SetupError(usage)
        pairs[name.strip()] = value
    return pairs


def _remove(server_files: ServerFiles, name: str, scope: str | None) -> None:
    entries = {path: _entries(path) for path in server_files.in_scope(scope)}
    holders = [path for path in entries if name in entries[path]]
    if not holders:
        names = [known for table in entries.values() for known in table]
        raise SetupError(f'no MCP server is named "{name}"' + (suggest(name, names) or "; see lull mcp list"))
    if server_files.user in holders and len(holders) > 1:
        raise SetupError(f'"{name}" is both yours and the project\'s; add --scope user or --scope project')
    for path in holders:
        server_files.edit(path, partial(_without_server, name))
        print_line(f'Removed "{name}" from {path}.')


def _entries(path: Path) -> dict[str, object]:
    if not os.path.lexists(path):
        return {}
    return server_entries(path, read_json(path, any_encoding=True))


def _tables(text: str) -> Json:
    document = parse_json(text.replace("\r", "\n"))
    assert isinstance(document, dict)  # `edit` has checked the file
    return {key: table for key, table in document.items() if is_table_key(key)}


def _with_server(path: Path, name: str, entry: Json, text: str) -> str:
    if name in _entries(path):
        raise SetupError(f'{path} has a server "{name}" already; remove it first, or choose another name')
    keys = list(_tables(text))
    if keys:
        return set_member(text, keys[:1], name, entry)
    return set_member(text, [], "mcpServers", {name: entry})


def _without_server(name: str, text: str) -> str:
    for key, table in _tables(text).items():
        if table and name in table:
            text = remove_member(text, [key], name)
    return text
