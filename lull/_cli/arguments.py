"""The command line's flags."""

import argparse
import math
from collections.abc import Callable
from typing import NoReturn

from lull import __version__
from lull_runtime.errors import SetupError, suggest

APIS = ("openai-chat", "openai-responses", "anthropic", "gemini")
LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
EPILOG = """\
flags of the bundled extensions:
  --permissions read-only|ask|edits|all
                        default edits: changes inside the project go ahead, the rest asks

other commands:
  lull ext list|new|install|remove|enable|disable|check
  lull sessions [--json] [--all]
  lull export [SESSION] [-o FILE]
  lull doctor

exit status: 0 done, 1 the run failed or hit a limit, 2 wrong usage or set-up, 130 interrupted"""


class Parser(argparse.ArgumentParser):
    """Its errors are one line."""

    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message.removeprefix('argument ')}; see {self.prog} --help")

    def parse_all(self, argv: list[str]) -> argparse.Namespace:
        parsed, rest = self.parse_known_args(argv)
        if rest:
            raise SetupError(
                f"unexpected {rest[0]}{suggest(rest[0], self._option_string_actions) or f'; see {self.prog} --help'}"
            )
        return parsed


def _at_least(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if least <= (value := kind(text)) < math.inf:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(
            f'expected a {"whole " * (kind is int)}number of at least {least:g}, not "{text}"'
        )

    return convert


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The known flags, and the rest in order: words of the prompt, and flags that extensions may register."""
    parser = Parser(
        prog="lull",
        usage="lull [FLAGS] [PROMPT] [@FILE ...]",
        description="A coding agent for the terminal. Piped input joins the prompt.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"lull {__version__}")
    add("-p", "--print", action="store_true", help="run PROMPT (a /command too) until idle, print the answer, exit")
    add("--mode", choices=("text", "json", "acp"), help="json: one event a line; acp: serve an editor on stdio")
    add("--demo", action="store_true", help="watch a scripted model fix a bug; needs no key and no network")
    add("--theme", metavar="NAME", help="dark, light, high-contrast, terminal, or one of your own")
    add = parser.add_argument_group("sessions").add_mutually_exclusive_group().add_argument
    add("-c", "--continue", dest="continue_last", action="store_true", help="go on with this folder's last session")
    add("-r", "--resume", action="store_true", help="pick a session")
    add("--session", metavar="PATH|ID", help="go on with this session")
    add("--fork", metavar="PATH|ID", help="go on in a copy of this session")
    add("--no-session", action="store_true", help="save nothing")
    add = parser.add_argument_group("models").add_argument
    add("--model", metavar="[PROVIDER/]ID")
    add("--thinking", choices=LEVELS, type=str.lower, metavar="LEVEL", help=", ".join(LEVELS))
    add("--list-models", action="store_true", help="list the models that can be used")
    add("--base-url", metavar="URL", help="use this server; it needs no key")
    add("--api", choices=APIS, help="the format that the server speaks")
    add("--context-window", type=_at_least(int, 1000), metavar="N", help="in tokens")
    add = parser.add_argument_group("extensions and limits").add_argument
    add("-e", "--extension", action="append", default=[], metavar="PATH", help="load this extension too")
    add("--no-extensions", action="store_true", help="load only the permission policy and those given with -e")
    add("--tools", type=_names, metavar="LIST", help="offer only these tools; * matches any text")
    add("--trust", action="store_true", help="load this project's .lull folder this time")
    add("--max-steps", type=_at_least(int, 1), metavar="N", help="model requests after each prompt")
    add("--max-cost", type=_at_least(float, 0.000001), metavar="USD")
    add("--heartbeat", type=_at_least(float, 0.01), metavar="SECONDS", help="tell extensions when idle for so long")
    add("--scopes", type=_names, default=["admin"], metavar="LIST", help="of read, write, approve, admin")
    end = argv.index("--") if "--" in argv else len(argv)
    # A prompt such as "-p is broken" or "- item" would be taken for a cluster of short flags.
    hidden = {
        f"\0{at}": word for at, word in enumerate(argv[:end]) if word[:1] == "-" and " " in word.partition("=")[0]
    }
    parsed, rest = parser.parse_known_args([f"\0{at}" if f"\0{at}" in hidden else w for at, w in enumerate(argv[:end])])
    for name, value in vars(parsed).items():
        setattr(parsed, name, hidden.get(value, value) if isinstance(value, str) else value)
    if parsed.api and not parsed.base_url:
        raise SetupError("--api says what the server at --base-url speaks; give both")
    if parsed.resume and (parsed.print or parsed.mode):
        raise SetupError("--resume opens a picker, which needs the terminal app; use --continue or --session ID")
    chosen = parsed.model or parsed.base_url or parsed.session or parsed.fork or parsed.continue_last or parsed.resume
    if parsed.mode == "acp" and (parsed.demo or parsed.print):
        raise SetupError("--mode acp takes its prompts from the client; leave out --demo and --print")
    if parsed.demo and chosen:
        raise SetupError("--demo brings its own model and session; leave out the flags that choose those")
    return parsed, [hidden.get(word, word) for word in rest] + argv[end:]
