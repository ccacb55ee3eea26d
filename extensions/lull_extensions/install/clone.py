"""Clones the git repository that an extension is installed from."""

import re
from pathlib import Path

from lull_extensions.install.pip import without_passwords
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system.decoding import decode
from lull_runtime.system.programs import run_program
from lull_runtime.system.safe_text import one_line

_PARTS = re.compile(r"(?P<host>\w+://[^/]*/|[^:]*:)(?P<path>[^@#]*)(?:[@#](?P<ref>.*))?")
_FOLDER_NAME = re.compile(r"\w[\w.-]*")
_REF = re.compile(r"\w[\w./+-]*")  # it cannot start with "-", which git would take for an option
_CAUSE_CHARS = 400


def clone(url: str, parent: Path) -> Path:
    """Clone `URL` or `URL@REF` into a folder in `parent` that is named after the repository, and return that."""
    refusal = SetupError(f"{without_passwords(url)} names no repository; write URL, or URL@BRANCH, @TAG or @COMMIT")
    parts = _PARTS.fullmatch(url)
    if parts is None:
        raise refusal
    name = re.sub(r"(/?\.git)?/*$", "", parts["path"]).rpartition("/")[2]
    ref = parts["ref"]
    if not _FOLDER_NAME.fullmatch(name) or (ref and not _REF.fullmatch(ref)):
        raise refusal

    folder = parent / name
    folder.mkdir(parents=True)
    repository = parts["host"] + parts["path"]
    if ref:  # it may be any commit, so the whole history is needed
        _git(["clone", "--quiet", "--", repository, "."], folder, url)
        _git(["checkout", "--quiet", ref, "--"], folder, url)
    else:
        _git(["clone", "--quiet", "--depth", "1", "--", repository, "."], folder, url)
    return folder


def _git(arguments: list[str], folder: Path, url: str) -> None:
    # It keeps the terminal, where it may ask for a password.
    result = run_program(["git", *arguments], cwd=folder, merge_stderr=True, mode="terminal")
    if not result.ok:
        output = without_passwords(decode(result.stdout).text).replace("fatal: ", "")
        raise LullError(f"git could not fetch {without_passwords(url)}: {one_line(output, _CAUSE_CHARS)}")
