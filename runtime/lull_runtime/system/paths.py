"""Where Lull keeps its files, and where a project's repository is."""

import os
from pathlib import Path

from lull_runtime.immutable import immutable

_WORKTREES_SUFFIX = "-worktrees"


@immutable
class Paths:
    """Lull's two folders, and the places in them."""

    config: Path  # what the user writes: settings, extensions, skills, prompts, themes
    data: Path  # what Lull writes: sessions, logs, installed extensions

    @classmethod
    def locate(cls, home: str | os.PathLike[str] | None = None) -> "Paths":
        """Put everything under `home` or `LULL_HOME` if either is set, else in the platform's usual folders."""
        chosen = home or os.environ.get("LULL_HOME")
        if chosen:
            folder = Path(chosen).expanduser().absolute()
            return cls(folder, folder)
        import platformdirs

        return cls(platformdirs.user_config_path("lull"), platformdirs.user_data_path("lull"))

    @property
    def settings(self) -> Path:
        """The user's settings file."""
        return self.config / "settings.toml"

    @property
    def auth(self) -> Path:
        """The file of saved API keys."""
        return self.config / "auth.json"

    @property
    def extensions(self) -> Path:
        """The folder of the user's own extensions."""
        return self.config / "extensions"

    @property
    def themes(self) -> Path:
        """The folder of the user's own themes."""
        return self.config / "themes"

    @property
    def sessions(self) -> Path:
        """The folder of stored sessions."""
        return self.data / "sessions"

    @property
    def live(self) -> Path:
        """The records and sockets of the sessions that are open in some process."""
        return self.data / "live"

    @property
    def logs(self) -> Path:
        """The folder of log files."""
        return self.data / "logs"

    @property
    def output(self) -> Path:
        """Tool output that was too long for the model."""
        return self.data / "output"


def project_root(cwd: Path) -> Path:
    """Return the root of the repository that holds `cwd`, or `cwd` outside one."""
    for folder in (cwd, *cwd.parents):
        if os.path.exists(folder / ".git"):
            return folder
    return cwd


def git_folder(root: Path) -> Path:
    """Return the folder with a checkout's HEAD and index. In a worktree or a submodule, the file `.git` names it."""
    try:
        link = os.fsdecode((root / ".git").read_bytes()) if os.path.isfile(root / ".git") else ""
    except OSError:
        link = ""
    named = link.removeprefix("gitdir:").strip()
    if not named or "\0" in named:
        return root / ".git"
    return root / named


def worktrees_folder(data: Path) -> Path:
    """Where Lull's git worktrees are. Not in the folder `data`, which the agent may not change and undo skips."""
    data = data.resolve()
    return data.with_name(data.name + _WORKTREES_SUFFIX)


def in_main_checkout(path: Path) -> Path:
    """For a path in one of Lull's worktrees, the same path in the main checkout. Any other is returned as it is."""
    root = project_root(path)
    if not root.parent.parent.name.endswith(_WORKTREES_SUFFIX):
        return path
    try:
        own_folder = git_folder(root).resolve()
        way_back = (own_folder / os.fsdecode((own_folder / "gitdir").read_bytes()).strip()).resolve()
    except (OSError, ValueError):
        return path
    common = own_folder.parent.parent
    # Any folder can name a repository in its `.git` file. It counts only if the repository names the folder too.
    if way_back != root.resolve() / ".git" or own_folder.parent.name != "worktrees" or common.name != ".git":
        return path
    return common.parent / path.relative_to(root)


def copies_in_worktrees(folder: Path, data: Path) -> list[Path]:
    """The same folder in each of Lull's worktrees of its repository, given Lull's data folder."""
    inside = folder.relative_to(project_root(folder))
    copies = [worktree / inside for worktree in worktrees_folder(data).glob("*/*/")]
    return [copy for copy in copies if copy != folder and in_main_checkout(copy) == folder]


def folders_down_to(folder: Path, root: Path) -> list[Path]:
    """Return `root`, each folder between the two, and `folder`; nothing if `folder` lies outside `root`."""
    if not folder.is_relative_to(root):
        return []
    depth = len(folder.parts) - len(root.parts)
    return [*reversed(folder.parents[:depth]), folder]
