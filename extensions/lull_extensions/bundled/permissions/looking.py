"""Recognises the commands that only look: they write nothing, start no other program and reach no network."""

import re
from collections.abc import Callable

from .parts import Part
from .shell import git_subcommand

# With any arguments.
_ALWAYS = frozenset(
    """
    : [ basename cat cd cmp column comm cut df diff dirname du echo egrep expand false fgrep fold grep head hexdump id
    join ls md5sum nl nproc od paste popd pushd pwd readlink realpath rev seq sha1sum sha256sum shasum sleep stat
    strings tac tail test tr true type uname wc whereis which whoami
    """.split()  # noqa: SIM905
)
_SAY_THEIR_VERSION = frozenset(
    "bun cargo clang cmake deno gcc git java make node npm pip pnpm python python3 ruby rustc uv yarn".split()  # noqa: SIM905
)
_GIT_ALWAYS = frozenset(
    """
    blame cat-file check-ignore cherry count-objects describe diff diff-tree for-each-ref grep log ls-files ls-tree
    merge-base name-rev range-diff rev-list rev-parse shortlog show show-ref status whatchanged
    """.split()  # noqa: SIM905
)
_GIT_LISTING_OPTION = re.compile(
    r"-[arvln\d]+|--(?:all|remotes|verbose|list|show-current|no-color|(?:sort|format|color)=.*)"
)
_GIT_FILTERS = ("--contains", "--no-contains", "--merged", "--no-merged", "--points-at")
_HARMLESS_ASSIGNMENT = re.compile(
    r"(?:[a-z_][a-z_\d]*|LC_\w+|LANG|TZ|NO_COLOR|COLUMNS)=.*|(?:GIT_)?PAGER=(?:cat)?", re.S
)
_SED_ADDRESS = r"(?:\d+|\$|/(?:[^/\\]|\\.)*/)"
_SED_RANGE = rf"(?:{_SED_ADDRESS}(?:,(?:{_SED_ADDRESS}|\+\d+))?)?"
_SED_SUBSTITUTION = r"s(?P<mark>[/|#,])(?:(?:(?!(?P=mark))[^\\\n]|\\.)*(?P=mark)){2}[gIip\d]*"
_SED_SCRIPT = re.compile(rf"(?:\s*{_SED_RANGE}!?(?:[pdq=]|{_SED_SUBSTITUTION})\s*(?:;|$))+")
_AWK_ACTS = re.compile(r"system|getline|ENVIRON|ARGV|@|print[^\n]*[>|]")
_FIND_ACTS = re.compile(r"-(?:delete|exec|execdir|ok|okdir|fls|fprint.*)")


def only_looks(part: Part) -> bool:
    """Whether the part surely only looks. A word whose value is unknown could be anything, so it does not."""
    words = [*part.assignments, *part.words, *(redirect.target for redirect in part.redirects)]
    if not part.knows_folder or any(word.patterns is None for word in words):
        return False
    if any(redirect.writes or redirect.target.text.startswith("/dev/") for redirect in part.redirects):
        return False
    if not all(_HARMLESS_ASSIGNMENT.fullmatch(word.text) for word in part.assignments):
        return False
    if not part.words:
        return True
    if part.words[0].values != [part.program]:  # ./ls is not the system's
        return False
    if part.program in _ALWAYS or (part.program in _SAY_THEIR_VERSION and part.texts == ["--version"]):
        return True
    check = _DEPENDING_ON_ARGUMENTS.get(part.program)
    return check is not None and check(part)


def _git_looks(part: Part) -> bool:
    subcommand = git_subcommand(part)
    own_words = part.arguments[: len(part.arguments) - len(subcommand.words)]
    if any(word.text.startswith("-") and word.text not in ("-C", "-P", "--no-pager") for word in own_words):
        return False
    if subcommand.has_option("O", "--output", "--ext-diff", "--open-files-in-pager"):
        return False
    texts = subcommand.texts
    first = texts[0] if texts else ""
    match subcommand.program:
        case "branch" | "tag":
            options = [text for text in texts if text.startswith("-") and text not in _GIT_FILTERS]
            names_nothing_new = not subcommand.operands(_GIT_FILTERS) or "--list" in texts or "-l" in texts
            return names_nothing_new and all(map(_GIT_LISTING_OPTION.fullmatch, options))
        case "remote":
            return texts in ([], ["-v"]) or first == "get-url"
        case "stash":
            return first in ("list", "show")
        case "worktree":
            return first == "list"
        case "reflog":
            return first in ("", "show") or bool(re.fullmatch(r"-n|-\d+", first))
        case "config":
            return first in ("--get", "get") or (len(texts) == 1 and "." in first and not first.startswith("-"))
    return subcommand.program in _GIT_ALWAYS


def _sed_looks(part: Part) -> bool:
    options = [text for text in part.texts if text.startswith("-")]
    operands = part.operands()
    if not operands or not all(re.fullmatch(r"-[nEr]+", option) for option in options):
        return False
    return all(map(_SED_SCRIPT.fullmatch, operands[0].values))


def _awk_looks(part: Part) -> bool:
    options = [text for text in part.texts if text.startswith("-")]
    return all(option.startswith(("-F", "-v")) for option in options) and not any(map(_AWK_ACTS.search, part.texts))


def _uniq_looks(part: Part) -> bool:
    """Whether this `uniq` only reads. Given a second file, it writes to it."""
    files = [path for word in part.operands(("-f", "-s", "-w")) for path in word.paths(part.folders[-1:])]
    return len(files) < 2


_DEPENDING_ON_ARGUMENTS: dict[str, Callable[[Part], bool]] = {
    "git": _git_looks,
    "sed": _sed_looks,
    "awk": _awk_looks,
    "find": lambda part: not any(map(_FIND_ACTS.fullmatch, part.texts)),
    "fd": lambda part: not part.has_option("xX", "--exec", "--exec-batch"),
    "rg": lambda part: not part.has_option("z", "--pre", "--hostname-bin", "--search-zip"),
    "sort": lambda part: not part.has_option("o", "--output", "--compress-program"),
    "uniq": _uniq_looks,
    "tree": lambda part: not part.has_option("oR"),
    "file": lambda part: not part.has_option("C", "--compile"),
    "date": lambda part: all(text.startswith("+") or text in ("-u", "-I", "-R") for text in part.texts),
    "printf": lambda part: not any(text.startswith("-v") for text in part.texts),
    "jq": lambda part: not any(re.search(r"(?<![.\w])env\b|\$ENV", text) for text in part.texts),
    "command": lambda part: part.texts[:1] == ["-v"],
    "go": lambda part: part.texts == ["version"],
    "node": lambda part: part.texts == ["-v"],
    "set": lambda part: bool(re.fullmatch(r"-[eu]*(?:o pipefail)?", " ".join(part.texts))),
    # Any other program would be given files that cannot be judged.
    "xargs": lambda part: bool(re.fullmatch(r"(?:-[0r] )*wc(?: -[lwcm])*", " ".join(part.texts))),
}
