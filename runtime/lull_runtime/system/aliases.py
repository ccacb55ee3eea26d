"""Brings the aliases of the user's own shell to the commands that they type after `!`."""

import os
import re
import shlex
from contextlib import suppress

from lull_runtime.errors import LullError
from lull_runtime.system.programs import run_program_async

_SECONDS = 3
_START = "lull-aliases-start"
_END = "lull-aliases-end"
_WORD = re.compile(r"""[^\s;&|()<>`"']+""")


async def read_aliases() -> dict[str, str]:
    """Ask an interactive `$SHELL`, if that is bash or zsh. Start-up files that fail or take too long give none."""
    shell = os.environ.get("SHELL") or "bash"
    if os.path.basename(shell) not in ("bash", "zsh"):
        return {}
    with suppress(LullError, OSError, ValueError):
        result = await run_program_async([shell, "-ic", f"echo {_START}; alias; echo {_END}"], timeout=_SECONDS)
        listing = os.fsdecode(result.stdout).partition(_START)[2].partition(_END)[0]
        definitions = [word.partition("=") for word in shlex.split(listing) if "=" in word]
        return {name: value for name, _, value in definitions}
    return {}


def with_aliases(command: str, aliases: dict[str, str]) -> str:
    """Put before the command the definitions of the aliases that it may use, directly or through another."""
    used: dict[str, str] = {}
    texts = [command]
    while texts:
        for word in _WORD.findall(texts.pop()):
            if word in aliases and word not in used:
                used[word] = aliases[word]
                texts.append(aliases[word])
    if not used:
        return command
    definitions = " ".join(shlex.quote(f"{name}={value}") for name, value in used.items())
    return f"shopt -s expand_aliases; alias -- {definitions}\n{command}"
