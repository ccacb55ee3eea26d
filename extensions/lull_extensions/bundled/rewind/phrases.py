"""Phrases that several of rewind's messages share."""

from collections.abc import Collection, Mapping

from lull import escape_name, first_few

from .journal import GitState

MAX_FILES_IN_SENTENCE = 8


def name_files(paths: Collection[str]) -> str:
    """The first few paths, and the number of the others."""
    return first_few([escape_name(path) for path in sorted(paths)], MAX_FILES_IN_SENTENCE)


def name_files_by_folder(paths: Collection[str]) -> str:
    """Like `name_files`, but three or more in one top folder, such as a tool's cache, are named as one."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(path.partition("/")[0], []).append(path)
    names = []
    for folder, inside in by_folder.items():
        if folder and len(inside) > 2:
            names.append(f"{folder}/ ({len(inside):,} files)")
        else:
            names += inside
    return name_files(names)


def group_by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """Given a reason for each path, return the paths that share each reason."""
    paths: dict[str, list[str]] = {}
    for path, reason in reasons.items():
        paths.setdefault(reason, []).append(path)
    return paths


def name_place(state: GitState) -> str:
    """A branch and its commit, such as "main (3f2a1bc)"."""
    return f"{escape_name(state.branch) or 'no branch'} ({state.commit[:7] or 'no commit'})"
