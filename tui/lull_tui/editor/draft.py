"""Keeps unsent text on disk, so that it comes back after an exit or a crash.

Each running app has one file, `drafts/FOLDER-ID.txt`, and holds a lock on it. The kernel frees the lock however the
app ends, so a file that can be locked was left behind. It holds the text and, while prompts are on their way into a
session, a trailer that lists them as JSON.
"""

import json
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lull_runtime.errors import StorageError
from lull_runtime.system import files
from lull_runtime.system.ids import short_id
from lull_runtime.system.locks import lock_descriptor

_TRAILER_MARK = "\0sending "


class PromptInFlight(NamedTuple):
    """A prompt on its way into a session. After a crash, its key tells whether it got there."""

    text: str
    key: str
    session: Path


class Draft:
    """This app's draft file, which takes over those that ended apps left for the same folder."""

    def __init__(self, data: Path, cwd: Path) -> None:
        self._prefix = f"{zlib.crc32(os.fsencode(cwd)):08x}-"
        self._path = data / "drafts" / f"{self._prefix}{short_id()}.txt"
        self._locked: dict[Path, int] = {}  # our own file and those taken over, each with its locked descriptor
        self._saved: str | None = ""  # before redaction; `None` while files that were taken over hold it

    @property
    def is_on_disk(self) -> bool:
        """Whether there is a file that the next start would bring back."""
        return self._saved != ""

    def recover(self) -> str:
        """Take over the drafts that were left for this folder, and return their text. The next save deletes them."""
        texts: list[str] = []
        for path in sorted(self._path.parent.glob(f"{self._prefix}*")):
            content = self._take_over(path)
            if content is None:
                continue
            self._saved = None
            text = _unsent_text(content)
            if text and text not in texts:
                texts.append(text)
        return "\n\n".join(texts)

    def save(self, text: str, redact: Callable[[str], str], in_flight: Sequence[PromptInFlight] = ()) -> None:
        """Write the draft, or delete it if there is nothing to keep. Raises `StorageError`."""
        trailer = _trailer(in_flight, redact)
        if text + trailer == self._saved:
            return
        has_content = bool(text.strip() or trailer)
        if has_content:
            self._write((redact(text) + trailer).encode("utf-8", "replace"))
        for path in list(self._locked):
            if path != self._path or not has_content:
                self._delete(path)
        self._saved = text + trailer

    def close(self) -> None:
        """Give up the locks, which leaves the draft to the next start."""
        for descriptor in self._locked.values():
            os.close(descriptor)
        self._locked.clear()

    def _take_over(self, path: Path) -> str | None:
        """Lock and read a draft. Returns `None` if its app is still running, or it cannot be read."""
        try:
            descriptor = os.open(path, os.O_RDWR)
        except OSError:
            return None
        with suppress(OSError):
            # A file with no name left was replaced or deleted by its owner between our opening and locking it.
            if lock_descriptor(descriptor) and os.fstat(descriptor).st_nlink:
                content = files.read_regular(path).decode("utf-8", "replace")
                self._locked[path] = descriptor
                return content
        os.close(descriptor)
        return None

    def _write(self, data: bytes) -> None:
        try:
            files.make_private_dir(self._path.parent)
            # The new file is locked before it gets its name, so there is no moment at which it looks left behind.
            descriptor = files.publish(self._path, data, mode=0o600, sync=False, prepare=lock_descriptor)
        except OSError as error:
            if not self._overwrite(data):
                raise StorageError(f"could not save {self._path}: {error.strerror}") from error
            return
        if self._path in self._locked:
            os.close(self._locked[self._path])
        self._locked[self._path] = descriptor

    def _overwrite(self, data: bytes) -> bool:
        """Write into the file that we have, if any. Returns whether that worked.

        A full disk has no room for a copy, and the old draft would bring back what has since been sent.
        """
        try:
            if self._locked and self._path not in self._locked:
                taken_over = next(iter(self._locked))
                taken_over.rename(self._path)
                self._locked[self._path] = self._locked.pop(taken_over)
            with self._path.open("r+b") as file:
                file.write(data)
                file.truncate()
        except OSError:
            return False
        return True

    def _delete(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()
        os.close(self._locked.pop(path))


def _trailer(in_flight: Sequence[PromptInFlight], redact: Callable[[str], str]) -> str:
    if not in_flight:
        return ""
    records = [{"text": redact(prompt.text), "key": prompt.key, "session": str(prompt.session)} for prompt in in_flight]
    return _TRAILER_MARK + json.dumps(records)


def _unsent_text(content: str) -> str:
    """Return a draft file's text, after the prompts in its trailer that never reached their session."""
    text, mark, trailer = content.rpartition(_TRAILER_MARK)
    if not mark:
        return content
    from lull_runtime.storage.inbox import was_admitted  # slow to import, and needed only after a crash

    try:
        lost = [one["text"] for one in json.loads(trailer) if not was_admitted(Path(one["session"]), one["key"])]
        return "\n\n".join(part for part in [*lost, text] if part)
    except (ValueError, TypeError, KeyError):
        return content
