"""The patterns in rules, for paths and for the words of a command.

Their syntax is in users' saved settings and differs from a standard glob's: a backslash is an ordinary character, and
`**` crosses folders wherever it stands. So each is rewritten as standard globs that mean the same.
"""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from lull import escape_glob, match_name, path_matcher

from .places import Target, fold, is_within

_WILDCARD = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^/\]]+\])")


def match_word(word: str, pattern: str) -> bool:
    """Whether a word of a command matches a word of a rule, which may hold `*`, `?`, `[a-z]` and `[!a]`."""
    glob = pattern.replace("\\", "\\\\")
    glob = glob.replace("[^", r"[\^")  # only "!" negates
    glob = glob.replace("[:", r"[\:")  # there are no classes such as [:alpha:]
    return match_name(word, glob)


def pattern_for(path: Path) -> str:
    """A path pattern that matches just this path, and all below it."""
    return re.sub(r"[*?[{]", r"[\g<0>]", str(path))


class PathPattern:
    """Matches a path and all below it. Raises ValueError for a pattern that cannot be understood."""

    def __init__(self, text: str, root: Path) -> None:
        if "{" in _WILDCARD.sub("", text) or text.startswith(("!", "$")):
            raise ValueError("a path pattern has only *, ?, [a-z] and **; write one rule for each path")
        text = os.path.expanduser(text).removesuffix("/**").rstrip("/") or "/"
        wildcard = _WILDCARD.search(text)
        in_any_folder = "/" not in text and text not in (".", "..")
        if in_any_folder:
            fixed = ""
            rest = f"**/{text}"
        else:
            fixed_length = text.rfind("/", 0, wildcard.start()) + 1 if wildcard else len(text)
            fixed = text[:fixed_length]
            rest = text[fixed_length:]
        written = os.path.normpath(root / fixed)
        real = os.path.realpath(written)

        self.folder = Path(real)  # where matches are to be looked for; without wildcards, the one match
        self.has_wildcard = bool(rest)
        # The pattern itself, taken as a path. It shows whether the rule names a guarded place.
        self.example = Target(Path(real, rest), (fold(Path(written, rest)), fold(Path(real, rest))))
        self._strict = _Subtree(real, rest)
        self._outside_project: list[_Subtree] = []
        self._project = {fold(written), fold(real)} if in_any_folder else set()
        if not in_any_folder:
            self._loose = [_Subtree(fold(folder), fold(rest)) for folder in {written, real}]
            return
        # In the project, the folders above it do not count: "src/**" must not cover all of a project in ~/src.
        self._loose = [_Subtree(folder, fold(rest)) for folder in self._project]
        self._outside_project = [_Subtree("/", fold(rest))]
        if not wildcard:  # the name may be a link in the project
            self._loose.append(_Subtree(fold(os.path.realpath(root / text)), ""))

    def surely_matches(self, target: Target) -> bool:
        """For allowing: the real path matches, letter for letter."""
        return self._strict.holds(str(target.real))

    def may_match(self, target: Target) -> bool:
        """For asking and denying: the real or the written path matches, whatever its letter case."""
        for name in target.names:
            subtrees = self._loose
            if not any(is_within(name, folder) for folder in self._project):
                subtrees = subtrees + self._outside_project
            if any(subtree.holds(name) for subtree in subtrees):
                return True
        return False


class _Subtree:
    """What `pattern` matches inside `folder`, and all below that. Without a pattern, it is the whole folder."""

    def __init__(self, folder: str, pattern: str) -> None:
        self._prefix = folder.rstrip("/")
        self._pattern = pattern
        # Checked now, but compiled on first use: rules are read at start-up, and the glob library is slow to import.
        for wildcard in _WILDCARD.findall(pattern):
            if wildcard.startswith("["):
                _check_character_set(wildcard)

    def holds(self, path: str) -> bool:
        """Whether the absolute path is in it."""
        if not self._pattern:
            return is_within(path, self._prefix)
        if not path.startswith(self._prefix + "/"):
            return False
        relative = path[len(self._prefix) :].lstrip("/")  # "//etc" is "/etc"
        if not relative:  # the root of the file system
            return not self._pattern.replace("**/", "").strip("*")
        # With a slash at its end, a path is matched by "GLOB/**" when it is a match itself too.
        return any(matches(relative + "/") for matches in self._matchers)

    @cached_property
    def _matchers(self) -> list[Callable[[str], bool]]:
        globs = {""}
        for index, piece in enumerate(_WILDCARD.split(self._pattern)):
            is_wildcard = index % 2 == 1
            longer: set[str] = set()
            for glob in globs:
                if is_wildcard:
                    longer.update(_with_wildcard(glob, piece))
                else:
                    longer.add(glob + escape_glob(piece))
            globs = longer
        # No path has an empty name in it, but the library would overlook the extra slash.
        return [path_matcher(f"{glob}/**") for glob in globs if "" not in glob.split("/")]


def _with_wildcard(glob: str, wildcard: str) -> list[str]:
    """The standard globs that together mean `glob` followed by a wildcard of a rule."""
    if wildcard == "?":
        return [glob + "?"]
    if wildcard.startswith("["):
        characters = _standard_character_set(wildcard)
        if match_name("/", characters):
            return [glob + characters, glob + "/"]
        return [glob + characters]
    with_star = glob if glob.endswith("*") else glob + "*"  # two stars in a row would mean something else
    if wildcard == "*":
        return [with_star]
    if wildcard == "**":
        return [with_star, with_star + "/**/*"]
    if glob == "" or glob.endswith("/"):
        return [glob + "**/"]
    return [glob, with_star + "/**/"]


def _standard_character_set(wildcard: str) -> str:
    characters = re.sub("^!", "^", wildcard[1:-1])
    return "[" + re.sub(r"[\\[&~|]", r"\\\g<0>", characters) + "]"


def _check_character_set(wildcard: str) -> None:
    """A range such as [z-a] matches nothing, so a deny rule that holds one must be reported."""
    try:
        re.compile(_standard_character_set(wildcard))
    except re.error as error:
        raise ValueError(error.msg) from None
