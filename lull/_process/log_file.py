"""Appends to `lull.log`, which is private to the user and rotated by size."""

import logging
import os
from contextlib import closing
from logging.handlers import RotatingFileHandler
from pathlib import Path

from lull_runtime import limits
from lull_runtime.system import files

LOG_BYTES = 5 * limits.MB


def append_to_log(folder: Path, text: str) -> None:
    """Append one record. A full log becomes `lull.old.log`. Raises `OSError`."""
    path = folder / "lull.log"
    files.make_private_dir(folder)
    path.touch(mode=0o600)
    # Opened for each record, as another Lull process may have rotated the file since the last one.
    with closing(_PrivateRotatingHandler(path)) as handler:
        handler.emit(logging.makeLogRecord({"msg": text}))


class _PrivateRotatingHandler(RotatingFileHandler):
    """Keeps one older file, and creates each new one for the user alone."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8", errors="replace")

    def rotation_filename(self, default_name: str) -> str:
        return str(Path(self.baseFilename).with_suffix(".old.log"))

    def rotate(self, source: str, dest: str) -> None:
        os.replace(source, dest)
        Path(source).touch(mode=0o600)

    def handleError(self, record: logging.LogRecord) -> None:
        """Stay silent: the default prints a traceback, which would reach the user as a notification."""
