"""Matches paths against globs with `*`, `?`, `[a-z]`, `{a,b}` and `**`."""

import fnmatch
import re
from collections.abc import Callable

from lull_runtime.tools.types import ToolError

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_CHOICES = 256


def matcher(glob: str) -> Callable[[str], bool]:
    """Tests a relative path. The glob may match at any depth unless it starts with "/" or "./"; "!" negates it."""
    if glob.startswith("!"):
        unwanted = matcher(f"{{{glob[1:]},{glob[1:].rstrip('/')}/**}}")
        return lambda path: not unwanted(path)
    choices = [_segments(choice) for choice in _expand(glob)]

    def matches(path: str) -> bool:
        names = path.split("/")
        return any(_fits(segments, names) for segments in choices)

    return matches


def _expand(glob: str) -> list[str]:
    done, pending = [], [glob]
    while pending:
        choice = pending.pop()
        if found := _BRACES.search(choice):
            pending += [choice[: found.start()] + part + choice[found.end() :] for part in found[1].split(",")]
        else:
            done.append(choice)
        if len(done) + len(pending) > _MOST_CHOICES or len(glob) > 4096:
            raise ToolError("the glob is too long or has too many alternatives; use a simpler one")
    return done


def _segments(glob: str) -> list[re.Pattern[str] | None]:
    """One pattern a name, and None for `**`. Matching name by name keeps any glob from taking exponential time."""
    parts = [re.sub(r"\\([][*?])", r"[\1]", part) for part in glob.split("/") if part not in ("", ".")]
    segments = [None if part == "**" else re.compile(fnmatch.translate(part)) for part in parts]
    return segments if glob.startswith(("/", "./")) and segments else [None, *segments]


def _fits(segments: list[re.Pattern[str] | None], names: list[str]) -> bool:
    if segments[-1] and not segments[-1].match(names[-1]):
        return False
    reached = [0]
    for segment in segments:
        if segment is None:
            reached = list(range(reached[0], len(names) + 1))
        elif not (reached := [at + 1 for at in reached if at < len(names) and segment.match(names[at])]):
            return False
    return reached[-1] == len(names)
