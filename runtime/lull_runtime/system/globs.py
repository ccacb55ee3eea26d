"""Matches names and paths against globs, through wcmatch. Case counts, and `*` matches a leading dot."""

import re
from collections.abc import Callable
from functools import lru_cache

from lull_runtime.errors import ToolError

Matcher = Callable[[str], bool]

_LONGEST = 4096
_MOST_ALTERNATIVES = 256


def match_name(name: str, glob: str) -> bool:
    """Test any text against a glob with `*`, `?`, `[a-z]` and `[!a]`. Here `*` matches "/" too."""
    return _name_matcher(glob)(name)


@lru_cache(1024)
def _name_matcher(glob: str) -> Matcher:
    if not re.search(r"[*?[\\]", glob):  # most are plain names, which need not wait for the import
        return lambda name: name == glob
    from wcmatch import fnmatch

    matcher = fnmatch.compile(glob, flags=fnmatch.DOTMATCH | fnmatch.CASE | fnmatch.FORCEUNIX)
    # wcmatch lets nothing match the empty text.
    return lambda name: matcher.match(name) if name else not glob.strip("*")


def path_matcher(glob: str, *, braces: bool = False) -> Matcher:
    """Compile a glob for whole paths, with `*`, `?`, `[a-z]`, `[!a]`, `**` and, if asked for, `{a,b}`."""
    from wcmatch import glob as wcglob

    flags = wcglob.GLOBSTAR | wcglob.DOTGLOB | wcglob.CASE | wcglob.FORCEUNIX
    if braces:
        flags |= wcglob.BRACE
    return wcglob.compile(glob, flags=flags, limit=_MOST_ALTERNATIVES).match


def escape_glob(text: str) -> str:
    """Return a glob that matches just this text."""
    from wcmatch import glob as wcglob

    return wcglob.escape(text, unix=True)


def search_matcher(glob: str) -> Matcher:
    """Compile a glob as `grep` and `find` take it, for relative paths. Raises ToolError if it is too complex.

    It may match at any depth unless it starts with "/" or "./". A leading "!" negates it.
    """
    if glob.startswith("!"):
        unwanted = search_matcher(glob[1:])
        inside_unwanted = search_matcher(glob[1:].rstrip("/") + "/**")
        return lambda path: not unwanted(path) and not inside_unwanted(path)
    matchers = [path_matcher(_from_the_top(alternative)) for alternative in _alternatives(glob)]
    return lambda path: any(matches(path) for matches in matchers)


def _alternatives(glob: str) -> list[str]:
    import bracex

    too_complex = ToolError("the glob is too long or has too many alternatives; use a simpler one")
    if len(glob) > _LONGEST:
        raise too_complex
    try:
        return bracex.expand(glob, keep_escapes=True, limit=_MOST_ALTERNATIVES) or [""]
    except (bracex.ExpansionLimitException, RecursionError):
        raise too_complex from None


def _from_the_top(glob: str) -> str:
    names = [name for name in glob.split("/") if name not in ("", ".")]
    if not names or not glob.startswith(("/", "./")):
        names.insert(0, "**")
    return "/".join(names)
