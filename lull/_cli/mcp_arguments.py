"""Parses the arguments of `lull mcp`, and tells them from a prompt that happens to start with "mcp"."""

import os
import re
from argparse import Namespace, RawDescriptionHelpFormatter

from lull._cli.arguments import Parser
from lull_runtime.errors import SetupError

_ACTIONS = ("add", "list", "remove")
_OWN_FLAGS = ("--", "--project", "--scope", "--transport", "--env", "--header", "--direct", "--help", "-h", "-H")
_RUNS_PACKAGES = ("npx", "uvx", "bunx", "pipx", "pnpx")
_RUNS_FILES = re.compile(r"python[\d.]*|node|deno|bun|uv|docker|podman|java|dotnet|ruby|php|go")
_EPILOG = """\
examples:
  lull mcp add tracker https://example.com/mcp
  lull mcp add files --project -- npx -y @modelcontextprotocol/server-filesystem .
  lull mcp add notes --env 'KEY=${NOTES_KEY}' -- python notes_server.py"""


def is_subcommand(argv: list[str]) -> bool:
    """Whether the words after `mcp` are meant for this subcommand. "add a test for it" is a prompt."""
    if not argv or argv[0] in ("-h", "--help"):
        return True
    if argv[0] not in _ACTIONS:
        return False
    if len(argv) == 1 or any(word.partition("=")[0] in _OWN_FLAGS for word in argv):
        return True
    try:
        flags = parse(argv)
    except SetupError:
        return False
    return flags.action != "add" or bool(flags.command or flags.url)


def parse(argv: list[str]) -> Namespace:
    """Parse the words after `mcp`. `url` or `command` says where a new server is. Raises `SetupError`."""
    own, command = _split_off_command(argv)
    # argparse would not find an optional positional argument after a flag.
    urls = [word for word in own[2:] if re.match(r"\w+://", word)][:1]
    flags = _build_parser().parse_all([word for word in own if word not in urls])
    extra = urls + command
    if extra and flags.action != "add":
        raise SetupError(f"unexpected {extra[0]}; see lull mcp --help")
    flags.url = "".join(urls)
    flags.command = command
    return flags


def _split_off_command(argv: list[str]) -> tuple[list[str], list[str]]:
    """The command follows `--`, which may be left out before words that are plainly a command line."""
    for index, word in enumerate(argv):
        if word == "--":
            return argv[:index], argv[index + 1 :]
        is_last_before_dashes = argv[index + 1 : index + 2] == ["--"]
        if index > 1 and argv[0] == "add" and not is_last_before_dashes and _is_command_line(argv[index:]):
            return argv[:index], argv[index:]
    return argv, []


def _is_command_line(words: list[str]) -> bool:
    program, *args = words
    if "/" in program:
        return os.path.isfile(program) and os.access(program, os.X_OK)
    if program in _RUNS_PACKAGES:
        return bool(args)
    # "python server.py" is one, and "python server for me" is not.
    has_file_or_flag = any(re.search(r"^-(?!p$|-print$)|\w[./]\w", word) for word in args[:2])
    return bool(_RUNS_FILES.fullmatch(program)) and has_file_or_flag


def _build_parser() -> Parser:
    parser = Parser(
        prog="lull mcp", description="Manage MCP servers.", epilog=_EPILOG, formatter_class=RawDescriptionHelpFormatter
    )
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", help="list the configured servers, without starting any")
    add = actions.add_parser(
        "add", help="add a server", usage="lull mcp add [FLAGS] NAME (URL | -- COMMAND [ARG ...])", allow_abbrev=False
    )
    remove = actions.add_parser("remove", help="remove a server", allow_abbrev=False)
    for action in (add, remove):
        action.add_argument("name", metavar="NAME")
        action.add_argument(
            "-s", "--scope", choices=("user", "project"), help="your mcp.json, or the project's .mcp.json"
        )
        action.add_argument("--project", dest="scope", action="store_const", const="project", help="--scope project")
    add.add_argument("-t", "--transport", choices=("stdio", "http", "sse"), help="only sse needs saying")
    add.add_argument("-e", "--env", action="append", default=[], metavar="NAME=VALUE", help="for the command")
    add.add_argument("-H", "--header", action="append", default=[], metavar="'NAME: VALUE'", help="for the URL")
    add.add_argument("--direct", action="store_true", help="never defer its tools")
    return parser
