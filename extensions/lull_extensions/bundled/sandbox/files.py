"""Works out what one command may do with which files, and where its /tmp really is."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lull import LOADED_FROM_PROJECT, Confinement

from .backend import TMP, Layout, is_below, is_replaced, real
from .environment import named_in_replaced_folders, prepare_cache
from .folder import SessionFolder
from .hidden_files import IN_HOME, IN_LULLS_FOLDERS, ProjectSecrets, StandIns
from .repository import GitFolders

# A path in /tmp, with what comes before it if that says that the command means to make or replace it.
_TMP_PATH = re.compile(r"(>\s*|(?:\btee|\bmkdir|\brm|\btouch|-o)\s+(?:-\w+\s+)*)?[\"']?(?<![\w/.])(/tmp/[\w.@+/-]+)")


class ProjectFiles:
    """The folders of one project's sandbox. Making one blocks, and so does `layout`."""

    def __init__(
        self, root: Path, cwd: Path, folder: SessionFolder, cache: Path, lull_dirs: Sequence[Path], extra: Sequence[str]
    ) -> None:
        self.root = real(root)
        self.loaded_by_lull = _loaded_by_lull(self.root, real(cwd))
        self.temp = folder.temp
        self.cache = real(cache)
        self._folder = folder
        self._home = real("~")
        self._lull_dirs = [real(path) for path in lull_dirs]
        self._always_hidden = [self._home / name for name in IN_HOME]
        self._always_hidden += [folder / name for folder in self._lull_dirs for name in IN_LULLS_FOLDERS]
        self._extra = [real(self.root / os.path.expanduser(text)) for text in extra]
        self._repository = GitFolders.find(self.root)
        self._secrets = ProjectSecrets(self.root)
        self._stand_ins = StandIns(folder.stand_ins)
        prepare_cache(self.cache)

    def layout(self, confinement: Confinement, env: Mapping[str, str], occasion: object) -> Layout:
        """The layout for a command. The project is searched for secrets once for each `occasion`."""
        self.temp.mkdir(parents=True, exist_ok=True)  # the system clears out old temporary files
        self.cache.mkdir(parents=True, exist_ok=True)
        writable = [self.cache, self.temp]  # the file tools tell the model where its /tmp really is
        if not confinement.read_only:
            writable += self._project_folders()
        visible = [path for path in self._visible(env) if not is_below(path, writable)]
        guarded = [path for path in _existing(self._guarded()) if is_below(path, writable)]
        reasons = self._kept_read_only(confinement)
        layout = Layout(self.temp, visible, writable, [*guarded, *reasons], reasons=reasons)

        in_project = self._secrets.find(confinement.is_hidden, occasion) if confinement.is_hidden else []
        certificates = {real(value) for name, value in env.items() if "CERT" in name or "_CA" in name}
        in_project = [path for path in in_project if path not in certificates]
        wanted = [*confinement.hidden_paths, *in_project, *self._always_hidden]
        hidden = [path for path in _existing(wanted) if layout.shows(path) and not is_below(self.root, [path])]
        hidden = _outermost(hidden)
        return replace(layout, hidden=hidden, stand_ins=self._stand_ins_for(hidden))

    def show_what_is_named(self, command: str, env: Mapping[str, str]) -> None:
        """From now on, let commands read the entries of the host's /tmp that this one names and has none of."""
        mentions = _TMP_PATH.findall(command)
        made = {text for maker, text in mentions if maker}
        for text in {text for _, text in mentions} - made:
            path = Path(os.path.normpath(text))
            entry = Path(*path.parts[:3])
            if entry.parent != TMP or not os.path.exists(path) or is_below(path, self._visible(env)):
                continue
            if self._is_mounted(entry) or not os.path.lexists(self.temp / entry.name):
                self._folder.shown.add(entry)

    def locate(self, path: Path, *, create: bool) -> Path | None:
        """Where the file really is that commands know by this path in /tmp; `None` if it is the host's.

        With `create`, a new file is put there too, unless the host has the folder that it is meant for.
        """
        path = Path(os.path.normpath(path))
        if is_below(path, [self.temp]):
            outside = path
        elif is_below(path, [TMP]) and not self._is_mounted(path):
            outside = self.temp / path.relative_to(TMP)
            is_new = create and not os.path.lexists(Path(*path.parts[:3]))
            if not is_new and not os.path.lexists(outside):
                return None
        else:
            return None
        outside = real(outside)
        return outside if is_below(outside, [self.temp]) else None  # a command may have left a link

    def _is_mounted(self, path: Path) -> bool:
        """Whether the path is on the way to, or in, one of the host's folders that commands see in their /tmp."""
        mounts = self._visible(os.environ)
        return is_below(path, mounts) or (path != TMP and any(path in mount.parents for mount in mounts))

    def _project_folders(self) -> list[Path]:
        return [self.root, *self._repository.folders(), *_existing(self._extra)]

    def _visible(self, env: Mapping[str, str]) -> list[Path]:
        wanted = [*self._project_folders(), *_existing(self._lull_dirs), *named_in_replaced_folders(env)]
        wanted += [self.temp, *filter(os.path.exists, self._folder.shown)]
        return _outermost(path for path in wanted if is_replaced(path))

    def _guarded(self) -> Iterable[Path]:
        yield from self._repository.guarded()
        yield from self.loaded_by_lull
        for folder in self._lull_dirs:
            if not is_below(self.root, [folder]):
                yield folder
        if is_below(self._home, [self.root]):
            yield from self._home.glob(".*")

    def _kept_read_only(self, confinement: Confinement) -> dict[Path, str]:
        """What the policy wants read-only of what could be written, each with its reason."""
        if confinement.read_only or not confinement.read_only_paths:
            return {}
        folders = self._project_folders()
        reasons: dict[Path, str] = {}
        for wanted, reason in confinement.read_only_paths:
            for path in _existing([wanted]):
                if is_below(path, folders):
                    reasons.setdefault(path, reason)
                for folder in folders:
                    if is_below(folder, [path]):
                        reasons.setdefault(folder, reason)
        return reasons

    def _stand_ins_for(self, hidden: Sequence[Path]) -> dict[Path, Path]:
        stand_ins = {}
        for path in hidden:
            if path.name == ".npmrc" and path.is_file() and os.access(path, os.R_OK):
                stand_ins[path] = self._stand_ins.without_logins(path)
        in_project = [path for path in hidden if is_below(path, [self.root])]
        if in_project:
            for exclude_file in _existing(folder / "info/exclude" for folder in self._repository.folders()):
                stand_ins[exclude_file] = self._stand_ins.also_excluding(exclude_file, self.root, in_project)
        return stand_ins


def _loaded_by_lull(root: Path, cwd: Path) -> list[Path]:
    """What Lull would load once the project is trusted. A `.claude` counts in each folder down to the working one."""
    between = [folder for folder in (cwd, *cwd.parents) if root in folder.parents]
    return [root / name for name in LOADED_FROM_PROJECT] + [folder / ".claude" for folder in between]


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [real(path) for path in paths if os.access(path, os.F_OK)]  # most are missing, and this raises nothing


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not is_below(path, kept[-1:]):
            kept.append(path)
    return kept
