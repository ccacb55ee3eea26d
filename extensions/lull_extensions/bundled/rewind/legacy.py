"""Reads checkpoints in the first format: a journal of pairs of snapshots, which are trees in a git repository."""

import json
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lull import Entry, LullError

from .git import Git
from .journal import Checkpoint, FileChange, Version, on_branch
from .store import CheckpointStore

_KINDS = {"call": "call", "shell": "shell", "restore": "rewind"}


def migrate(store: CheckpointStore, session_id: str, branches: Sequence[Sequence[Entry]]) -> None:
    """Copy into today's journal the old checkpoints that are on these branches, and the session's rewinds."""
    spans = _read_spans(store)
    if not spans:
        return
    known = {checkpoint.id for checkpoint in store.journal.read()}
    waiting = []
    for span in spans.values():
        if span["id"] not in known:
            with suppress(KeyError):
                waiting.append(_checkpoint_of(span))
    wanted = {one.id: one for one in waiting if one.is_restore and one.session == session_id}
    for branch in branches:
        wanted |= {one.id: one for one in on_branch(waiting, branch)}
    git = Git(store.folder, {"GIT_DIR": str(store.folder / "git")})
    for checkpoint in wanted.values():
        span = spans[checkpoint.id]
        if span.get("missed"):
            checkpoint.unknown = f"{span['missed']} was not saved"
        if span["after"] is None:
            checkpoint.unknown = "Lull was killed while it ran"
        elif span["after"] != span["before"]:
            try:
                checkpoint.changes = _changes(store, git, span["before"], span["after"])
            except LullError:
                checkpoint.unknown = "its checkpoint has been cleared"
        store.journal.write(checkpoint)


def _read_spans(store: CheckpointStore) -> dict[str, dict[str, Any]]:
    path = store.folder / "journal.jsonl"
    spans = {}
    if path.exists():
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError, KeyError):
                span = json.loads(line)
                spans[span["id"]] = span
    return spans


def _checkpoint_of(span: dict[str, Any]) -> Checkpoint:
    kind: Any = _KINDS[span["kind"]]
    return Checkpoint(
        kind,
        span["entry"],
        span["session"],
        exact=kind == "rewind",
        started=span["time"],
        ended=span["time"],
        taken_back=span["reverted"],
        id=span["id"],
    )


def _changes(store: CheckpointStore, git: Git, before: str, after: str) -> dict[str, FileChange]:
    fields = git.paths("diff-tree", "-r", "-z", "--no-renames", before, after)
    paths = fields[1::2]
    # When the ignore rules changed, files came and went in snapshots that never did on the disk.
    rules_changed = any(os.path.basename(path) == ".gitignore" for path in paths)
    changes = {}
    for header, path in zip(fields[::2], paths, strict=True):
        old_mode, new_mode, old_id, new_id, _ = header.removeprefix(":").split()
        old = _version(old_mode, old_id)
        new = _version(new_mode, new_id)
        if rules_changed and new is None and os.path.lexists(store.root / path):
            continue
        may_have_existed = rules_changed and old is None and os.path.basename(path) != ".gitignore"
        changes[path] = FileChange(old, new, "arrived" if may_have_existed else "")
    ids = {version.content for change in changes.values() for version in (change.old, change.new) if version}
    for data in git.blobs(ids).values():
        store.contents.save(data)
    return changes


def _version(git_mode: str, blob: str) -> Version | None:
    mode = int(git_mode, 8)
    if not mode:
        return None
    return Version(mode | 0o777 if stat.S_ISLNK(mode) else mode, blob)
