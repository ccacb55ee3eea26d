"""What the editor keeps on disk: the unsent draft and earlier prompts. Both are private and pass the redactors."""

import json
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from lull_runtime.errors import StorageError
from lull_runtime.system import files

_TRAILER = "\0sending "
_PROMPTS = 1_000
_PROMPT_CHARS = 100_000  # a longer prompt is in its session, and would make every start of the history slow


def _running(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError, OverflowError):
        return False
    return int(pid) != os.getpid()


class Sending(NamedTuple):
    """A prompt on its way into a session. After a crash, its key tells whether it got there."""

    text: str
    key: str
    session: Path


def _unsent(saved: str) -> str:
    text, found, trailer = saved.rpartition(_TRAILER)
    if not found:
        return saved
    try:
        sending = json.loads(trailer)
        return "\n\n".join(filter(None, [*(one["text"] for one in sending if not _arrived(one)), text]))
    except (ValueError, TypeError, KeyError):
        return saved


def _arrived(sending: dict[str, str]) -> bool:
    mark = f'"key":"{sending["key"]}"'.encode()
    with suppress(OSError), open(sending["session"], "rb") as file:
        return any(mark in line and line.endswith(b"\n") for line in file)
    return False


class Draft:
    """Each process has its own file, and takes over those that ended processes left for the same folder."""

    def __init__(self, data: Path, cwd: Path) -> None:
        self._prefix = f"{zlib.crc32(os.fsencode(cwd)):08x}-"
        self._path = data / "drafts" / f"{self._prefix}{os.getpid()}.txt"
        self._inherited: list[Path] = []
        self._saved: str | None = ""

    def recover(self) -> str:
        texts = []
        with suppress(OSError):
            for path in sorted(self._path.parent.iterdir()):
                if path.name.startswith(self._prefix) and not _running(path.stem.removeprefix(self._prefix)):
                    texts.append(_unsent(path.read_bytes().decode("utf-8", "replace")))
                    self._inherited.append(path)
                    self._saved = None
        return "\n\n".join(dict.fromkeys(filter(None, texts)))

    @property
    def is_on_disk(self) -> bool:
        return self._saved != ""

    def save(self, text: str, redact: Callable[[str], str], sending: Sequence[Sending] = ()) -> None:
        trailer = [{"text": redact(one.text), "key": one.key, "session": str(one.session)} for one in sending]
        trailer_text = _TRAILER + json.dumps(trailer) if trailer else ""
        if text + trailer_text == self._saved:
            return
        if text.strip() or trailer:
            self._write((redact(text) + trailer_text).encode("utf-8", "replace"))
        text += trailer_text
        with suppress(OSError):
            for path in {*self._inherited, self._path}:
                if path != self._path or not text.strip():
                    path.unlink(missing_ok=True)
        self._saved, self._inherited = text, []

    def _write(self, data: bytes) -> None:
        try:
            files.write_whole(self._path, data, sync=False)
        except StorageError as error:
            # A full disk has no room for a copy, and the old draft would bring back what has since been sent.
            try:
                if self._inherited and not self._path.exists():
                    self._inherited[0].rename(self._path)
                with self._path.open("r+b") as file:
                    file.write(data)
                    file.truncate()
            except OSError:
                raise error from None


class PromptHistory:
    def __init__(self, data: Path) -> None:
        self._path = data / "history.jsonl"
        self._recent: list[str] = []

    @property
    def prompts(self) -> list[str]:
        """The newest first, each once."""
        return list(dict.fromkeys(reversed(self._stored + self._recent)))

    def remember(self, text: str) -> None:
        self._recent.append(text)

    def store(self, text: str) -> None:
        if len(text) > _PROMPT_CHARS:
            return
        try:
            files.make_private_dir(self._path.parent)
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
                file.write(_line(text))
        except OSError as error:
            raise StorageError(f"could not save {self._path}: {error.strerror}") from error

    @cached_property
    def _stored(self) -> list[str]:
        prompts: list[str] = []
        with suppress(OSError, StorageError):
            for line in self._path.read_bytes().split(b"\n"):
                with suppress(ValueError, KeyError, TypeError, RecursionError):  # a line cut short by a crash
                    prompts.append(str(json.loads(line)["text"]))
            if len(prompts) > 2 * _PROMPTS:
                prompts = prompts[-_PROMPTS:]
                files.write_whole(self._path, b"".join(map(_line, prompts)), sync=False)
        return prompts


def _line(text: str) -> bytes:
    return json.dumps({"text": text}).encode() + b"\n"
