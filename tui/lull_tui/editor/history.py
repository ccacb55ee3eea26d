"""The prompts that the user sent earlier, in any session."""

import json
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from lull_runtime.errors import StorageError
from lull_runtime.system import files

_PROMPTS_KEPT = 1_000
_LONGEST_PROMPT = 100_000  # a longer one is in its session, and would make every reading of the history slow


class PromptHistory:
    """This run's prompts as they were typed, and earlier ones from `history.jsonl`, which is read on first use."""

    def __init__(self, data: Path) -> None:
        self._path = data / "history.jsonl"
        self._of_this_run: list[str] = []

    @property
    def prompts(self) -> list[str]:
        """Every prompt once, the newest first."""
        newest_first = reversed(self._stored + self._of_this_run)
        return list(dict.fromkeys(newest_first))

    def remember(self, text: str) -> None:
        """Add a prompt for this run only."""
        self._of_this_run.append(text)

    def store(self, text: str) -> None:
        """Append a prompt, already redacted, to the file. Raises `StorageError`."""
        if len(text) > _LONGEST_PROMPT:
            return
        try:
            files.make_private_dir(self._path.parent)
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with open(descriptor, "wb") as file:
                file.write(_as_line(text))
        except OSError as error:
            raise StorageError(f"could not save {self._path}: {error.strerror}") from error

    @cached_property
    def _stored(self) -> list[str]:
        """The file's prompts, the oldest first. A file that has grown to twice its limit is cut back."""
        try:
            lines = self._path.read_bytes().split(b"\n")
        except OSError:
            return []
        prompts = []
        for line in lines:
            with suppress(ValueError, KeyError, TypeError, RecursionError):  # a line cut short by a crash
                prompts.append(str(json.loads(line)["text"]))
        if len(prompts) > 2 * _PROMPTS_KEPT:
            prompts = prompts[-_PROMPTS_KEPT:]
            with suppress(StorageError):
                files.write_whole(self._path, b"".join(map(_as_line, prompts)), sync=False)
        return prompts


def _as_line(text: str) -> bytes:
    return json.dumps({"text": text}).encode() + b"\n"
