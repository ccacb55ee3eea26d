"""Defines and parses the flags of the `lull` command."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from lull import __version__
from lull_runtime.errors import SetupError, suggest

APIS = ("openai-chat", "openai-responses", "anthropic", "gemini")
LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
EPILOG = """\
flags of the bundled extensions:
  --permissions read-only|ask|edits|auto|all
                        auto (the app's default) runs commands in a sandbox, unasked;
                        edits (the default of -p and --mode) asks for each
  --until COMMAND       when the agent has settled, run this; while it fails, send
                        the agent back, at most --until-rounds times (8)

other commands:
  lull ext list|new|install|remove|enable|disable|check
  lull mcp add|list|remove
  lull sessions [--json] [--all]
  lull export [SESSION] [-o FILE]
  lull doctor

exit status: 0 done, 1 the run failed or hit a limit, 2 wrong usage or set-up, 130 interrupted"""


class Parser(argparse.ArgumentParser):
    """An argument parser that raises a one-line `SetupError` in place of printing its usage."""

    def __init__(self, **options: Any) -> None:
        self._flag_names: list[str] = []
        super().__init__(**options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        """Add an argument, and remember its flags for suggestions."""
        action = super().add_argument(*names, **options)
        self._flag_names += action.option_strings
        return action

    def error(self, message: str) -> NoReturn:
        """Raise argparse's complaint as a `SetupError`."""
        raise SetupError(f"{message.removeprefix('argument ')}; see {self.prog} --help")

    def print_help(self, file: Any = None) -> None:
        """Print the help. Unlike argparse's own method, it lets a failure to write be seen."""
        print(self.format_help(), end="", file=file)

    def parse_all(self, argv: list[str]) -> argparse.Namespace:
        """Parse `argv`. An unknown argument is an error that suggests the nearest flag."""
        flags, unknown = self.parse_known_args(argv)
        if unknown:
            hint = suggest(unknown[0], self._flag_names) or f"; see {self.prog} --help"
            raise SetupError(f"unexpected {unknown[0]}{hint}")
        return flags


class _PrintVersion(argparse.Action):
    """Prints the version and exits. Unlike argparse's own action, it lets a failure to write be seen."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"lull {__version__}")
        parser.exit()


def at_least(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    """An argparse type for a finite `int` or `float` that is `least` or more."""
    noun = "whole number" if kind is int else "number"

    def convert(text: str) -> float:
        refusal = argparse.ArgumentTypeError(f'expected a {noun} of at least {least:g}, not "{text}"')
        try:
            value = kind(text)
        except ValueError:
            raise refusal from None
        if value >= least and value < math.inf:
            return value
        raise refusal

    return convert


def absolute_path(typed: str) -> str:
    """Make a typed path absolute, so that it survives a change of folder. Links are not followed."""
    return os.path.abspath(os.path.expanduser(typed))


def change_folder(flags: argparse.Namespace, folder: str | Path) -> None:
    """Go on in another folder. Relative paths that were typed keep their meaning. Raises OSError."""
    flags.extensions = [absolute_path(typed) for typed in flags.extensions]
    if os.environ.get("LULL_HOME"):
        os.environ["LULL_HOME"] = absolute_path(os.environ["LULL_HOME"])
    os.chdir(folder)
    os.environ["PWD"] = str(folder)


def current_folder() -> Path:
    """The folder in which the command was typed. Raises `SetupError` if it has been deleted."""
    try:
        return Path.cwd()
    except OSError:
        raise SetupError("the current folder no longer exists; change to one that does") from None


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the known flags, and the rest in order: words of the prompt, and flags that extensions may register."""
    end = argv.index("--") if "--" in argv else len(argv)

    # argparse would take a prompt such as "-p is broken" for a cluster of short flags, so it gets a placeholder.
    prompts: dict[str, str] = {}
    words = []
    for position, word in enumerate(argv[:end]):
        if word.startswith("-") and " " in word.partition("=")[0]:
            placeholder = f"\0{position}"
            prompts[placeholder] = word
            words.append(placeholder)
        elif word == "--worktree":
            words.append("--worktree=")  # or argparse would take the prompt for the name
        else:
            words.append(word)

    flags, rest = _build_parser().parse_known_args(words)
    for name, value in vars(flags).items():
        if isinstance(value, str) and value in prompts:
            setattr(flags, name, prompts[value])
    _refuse_conflicts(flags)
    if flags.system_prompt:
        flags.system_prompt = _text_or_file(flags.system_prompt)
    if flags.append_system_prompt:
        texts = [_text_or_file(prompts.get(word, word)) for word in flags.append_system_prompt]
        flags.append_system_prompt = "\n\n".join(texts)
    if rest and (flags.stop is not None or flags.attach == ""):
        raise SetupError(f"unexpected {prompts.get(rest[0], rest[0])}; --stop and --attach take a session's id")
    return flags, [prompts.get(word, word) for word in rest] + argv[end:]


def wants_terminal_app(flags: argparse.Namespace) -> bool:
    """Whether the flags, and where the output goes, call for the terminal app."""
    if flags.list_models or flags.print or flags.mode:
        return False
    if flags.attach is not None and not os.isatty(1):
        raise SetupError("--attach needs a terminal; to see what is running, use: lull sessions --all")
    return bool(flags.detach) or os.isatty(1)


def _build_parser() -> Parser:
    parser = Parser(
        prog="lull",
        usage="lull [FLAGS] [PROMPT] [@FILE ...]",
        description="A coding agent for the terminal. Piped input joins the prompt.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--version", action=_PrintVersion, nargs=0, default=argparse.SUPPRESS, help="show the version and exit")
    add("-p", "--print", action="store_true", help="run PROMPT (a /command too) until idle, print the answer, exit")
    add("--mode", choices=("text", "json", "acp"), help="json: one event a line; acp: serve an editor on stdio")
    add("--demo", action="store_true", help="watch a scripted model fix a bug; needs no key and no network")
    add("--theme", metavar="NAME", help="dark, light, high-contrast, terminal, or one of your own")

    add = parser.add_argument_group("sessions").add_mutually_exclusive_group().add_argument
    add("-c", "--continue", dest="continue_last", action="store_true", help="go on with this folder's last session")
    add("-r", "--resume", action="store_true", help="pick a session")
    add("--session", metavar="PATH|ID", help="go on with this session")
    add("--fork", metavar="PATH|ID", help="go on in a copy of this session")
    add("--no-session", dest="persist", action="store_false", help="save nothing")
    add("--attach", nargs="?", const="", metavar="ID", help="come back to a running session; without ID, list them")
    add("--stop", metavar="ID", help="end a running session, with its commands")
    add = parser.add_argument_group("working in the background").add_argument
    add("--detach", action="store_true", help="start PROMPT without a terminal, print the session's id, and return")
    add("--worktree", nargs="?", metavar="=NAME", help="work in a git worktree: a new one, or with =NAME, that one")

    add = parser.add_argument_group("models").add_argument
    add("--model", metavar="[PROVIDER/]ID")
    add("--thinking", choices=LEVELS, type=str.lower, metavar="LEVEL", help=", ".join(LEVELS))
    add("--list-models", action="store_true", help="list the models that can be used")
    add("--base-url", metavar="URL", help="use this server; it needs no key")
    add("--api", choices=APIS, help="the format that the server speaks")
    add("--context-window", type=at_least(int, 1000), metavar="N", help="in tokens")

    add = parser.add_argument_group("instructions").add_argument
    add("--system-prompt", metavar="TEXT|FILE", help="use this in place of Lull's own words")
    add("--append-system-prompt", action="append", metavar="TEXT|FILE", help="add this to the system prompt")

    add = parser.add_argument_group("extensions and limits").add_argument
    add(
        "-e",
        "--extension",
        dest="extensions",
        action="append",
        default=[],
        metavar="PATH",
        help="load this extension too",
    )
    add(
        "--no-extensions",
        dest="discover_extensions",
        action="store_false",
        help="load only the permission policy and those given with -e",
    )
    add("--tools", type=_split_list, metavar="LIST", help="offer only these tools; * matches any text")
    add("--trust", action="store_true", default=None, help="load this project's own files and hooks this time")
    add("--max-steps", type=at_least(int, 1), metavar="N", help="model requests after each prompt")
    add("--max-cost", type=at_least(float, 0.000001), metavar="USD")
    add("--heartbeat", type=at_least(float, 0.01), metavar="SECONDS", help="tell extensions when idle for so long")
    add("--scopes", type=_split_list, default=["admin"], metavar="LIST", help="of read, write, approve, admin")
    return parser


def _refuse_conflicts(flags: argparse.Namespace) -> None:
    if flags.api and not flags.base_url:
        raise SetupError("--api says what the server at --base-url speaks; give both")
    if flags.resume and (flags.print or flags.mode):
        raise SetupError("--resume opens a picker, which needs the terminal app; use --continue or --session ID")
    if flags.mode == "acp" and (flags.demo or flags.print):
        raise SetupError("--mode acp takes its prompts from the client; leave out --demo and --print")
    if (flags.detach or flags.attach is not None) and (flags.print or flags.mode):
        raise SetupError("--detach and --attach are for the terminal app; leave out --print and --mode")
    if flags.detach and (flags.resume or flags.attach is not None):
        raise SetupError("--detach starts a session with no terminal; name one with --continue or --session ID")
    has_own_folder = flags.session or flags.attach is not None or flags.stop is not None or flags.demo
    if flags.worktree is not None and (has_own_folder or flags.mode == "acp" or flags.list_models):
        raise SetupError("--worktree does not go with --session, --attach, --stop, --demo, --list-models or --mode acp")
    chooses_model = flags.model or flags.base_url
    chooses_session = flags.session or flags.fork or flags.continue_last or flags.resume or flags.attach
    if flags.demo and (chooses_model or chooses_session):
        raise SetupError("--demo brings its own model and session; leave out the flags that choose those")


def _text_or_file(value: str) -> str:
    """The text of the file that `value` names, or else `value` itself."""
    path = os.path.expanduser(value)
    is_meant_as_file = value.endswith((".md", ".txt")) and " " not in value
    if not (os.path.isfile(path) or is_meant_as_file):
        return value
    from lull_runtime.config.documents import read_document

    problems: list[str] = []
    try:
        text = read_document(Path(path), problems)
    except OSError as error:
        raise SetupError(f"{value}: cannot be read as a system prompt: {error.strerror}") from None
    if problems:
        raise SetupError(problems[0])
    return text.strip()


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()
