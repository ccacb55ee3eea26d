"""Path patterns, and the places that are guarded without any rule."""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from lull import resolve_path

_WILDCARD = re.compile(r"\*\*/|\*\*|\*|\?|\[[^/\]]+\]")
_MEANING = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_SECRET = re.compile(
    r"/(?:\.env(?:\.(?!(?:[^/]*\.)?(?:example|sample|template|dist)$)[^/]*)?|[^/]+\.env|\.envrc|\.netrc|\.npmrc|\.pypirc"
    r"|\.pgpass|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519)|[^/]*\.(?:pem|key|p12|pfx)"
    r"|\.docker/config\.json|\.kube/config|\.config/gh/hosts\.yml)$"
    r"|/\.(?:ssh|aws|gnupg)(?:/|$)|^/proc/.*/environ$"
)
_PROTECTED = re.compile(r"/(\.git|\.lull)(?:/|$)")
_LULL_LOADS = ("extensions", "installed", "packages", "skills", "prompts", "sessions", "extension-data")


def fold(path: object) -> str:
    """As a file system that ignores case and the form of accents sees it."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def literal(path: Path) -> str:
    """A pattern for just this path."""
    return re.sub(r"[*?[{]", r"[\g<0>]", str(path))


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@dataclass(frozen=True)
class Target:
    real: Path  # with every link followed
    names: tuple[str, ...]  # folded: that, and the path as it was written

    @classmethod
    def of(cls, cwd: Path, text: str) -> "Target":
        real = resolve_path(cwd, text)
        written = os.path.normpath(os.path.join(cwd, os.path.expanduser(text.strip().removeprefix("@"))))
        return cls(real, tuple({fold(real), fold(written)}))

    @classmethod
    def found(cls, cwd: Path, text: str) -> "Target":
        """For a path in which there is no link to follow, such as one that a search has found."""
        path = os.path.normpath(os.path.join(cwd, text))
        return cls(Path(path), (fold(path),))


class PathPattern:
    """Matches a path and all below it. Raises ValueError for one that cannot be understood."""

    def __init__(self, text: str, root: Path) -> None:
        if "{" in _WILDCARD.sub("", text) or text.startswith(("!", "$")):
            raise ValueError("a path pattern has only *, ?, [a-z] and **; write one rule for each path")
        text = os.path.expanduser(text).removesuffix("/**").rstrip("/") or "/"
        self._anywhere = "/" not in text and text not in (".", "..")
        cut = text.rfind("/", 0, found.start()) + 1 if (found := _WILDCARD.search(text)) else len(text)
        fixed, rest = ("", f"**/{text}") if self._anywhere else (text[:cut], text[cut:])
        written = os.path.normpath(root / fixed)
        real = os.path.realpath(written)
        self.example = Target(Path(real, rest), (fold(Path(written, rest)), fold(Path(real, rest))))
        bases = {""} if self._anywhere else {written, real}
        loose = [_expression(fold(base), fold(rest)) for base in bases]
        if self._anywhere and not found:
            loose.append(_expression(fold(os.path.realpath(root / text)), ""))
        try:
            self._strict = re.compile(_expression(real, rest), re.DOTALL)
            self._loose = re.compile("|".join(loose), re.DOTALL)
        except re.error as error:
            raise ValueError(error.msg) from None

    def surely_matches(self, target: Target) -> bool:
        return bool(self._strict.match(str(target.real)))

    def may_match(self, target: Target) -> bool:
        return any(map(self._loose.match, target.names))


def _expression(base: str, glob: str) -> str:
    parts, at = [re.escape(base.rstrip("/")), "/" * bool(glob)], 0
    for found in _WILDCARD.finditer(glob):
        choice = "[" + re.sub(r"[\\[&~|]", r"\\\g<0>", re.sub("^!", "^", found[0][1:-1])) + "]"
        parts += re.escape(glob[at : found.start()]), _MEANING.get(found[0], choice)
        at = found.end()
    return "".join(parts) + re.escape(glob[at:]) + r"(?:/|\Z)"


class Places:
    def __init__(self, root: Path, config: Path, data: Path) -> None:
        self.root = root
        self._keys = {fold(os.path.realpath(config / "auth.json"))}
        self._home = fold(os.path.realpath(os.path.expanduser("~")))
        self._linked = {fold(os.path.realpath(root / name)): name for name in (".git", ".lull")}
        self._own = {fold(os.path.realpath(config / "settings.toml"))}
        for folder in (config, data):
            self._own |= {fold(os.path.realpath(folder / name)) for name in _LULL_LOADS}
        self._around = {fold(os.path.realpath(folder)) for folder in (config, data)}

    def is_secret(self, target: Target) -> bool:
        named = any(name in self._keys or _SECRET.search(name) for name in target.names)
        return named and not (target.real.name == ".env" and os.path.isdir(target.real))  # a virtual environment

    def protection(self, target: Target) -> str | None:
        """Why changing it asks first, if it does."""
        root = fold(self.root)
        for name in target.names:
            inside = _within(name, root)
            if found := _PROTECTED.search(name):
                return f"It is part of {found[1]}."
            if linked := next((known for real, known in self._linked.items() if _within(name, real)), None):
                return f"It is part of {linked}."
            # A project that merely lies in a folder named by LULL_HOME is no part of Lull.
            around = (one for one in self._around if not (inside and one != root and _within(root, one)))
            if any(_within(name, folder) for folder in (*self._own, *around)):
                return "It is one of Lull's own files."
            if _within(self._home, root) and name.startswith(f"{self._home}/."):
                return "It is part of your home folder's configuration."
        return None
