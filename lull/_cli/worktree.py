"""`--worktree`. It is not the extension's own flag, since a session's folder is fixed before any extension loads."""

import os
from argparse import Namespace
from pathlib import Path

from lull._cli import arguments
from lull._process.console import print_error
from lull_extensions.bundled.worktree.repository import Repository
from lull_extensions.flags import likely_words
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system.paths import Paths, project_root


def enter_worktree(flags: Namespace, rest: list[str]) -> list[str]:
    """Change to the worktree that the flags ask for. Returns `rest` as it must read from there."""
    here = arguments.current_folder()
    prompt = " ".join(word for word in likely_words(rest) if " " in word or not word.startswith("@"))
    try:
        repository = Repository(project_root(here), Paths.locate().data)
        if flags.continue_last or flags.resume:
            worktree = repository.find(flags.worktree)
        else:
            worktree = repository.open(flags.worktree, prompt)
    except LullError as error:
        raise SetupError(f"--worktree: {error}") from None
    folder = repository.same_folder_in(worktree, here)
    print_error(f"working in {worktree.path}; to bring the result back: /worktree merge {worktree.name}")
    rest = [_mention_from(folder, word) for word in rest]
    flags.worktree = None
    arguments.change_folder(flags, folder)
    return rest


def _mention_from(folder: Path, word: str) -> str:
    """An `@FILE` means the worktree's copy, or the file here if it has none."""
    name = word.removeprefix("@")
    if word.startswith("@") and os.path.exists(name) and not os.path.exists(folder / name):
        return f"@{os.path.abspath(name)}"
    return word
