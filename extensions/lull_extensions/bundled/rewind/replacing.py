"""Replaces a file in one step. Unlike `save_file` it waits for no disk, and keeps nothing of the old file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lull import short_id

SCRATCH_GLOB = ".lull-????????.tmp"  # what a kill in the middle leaves behind


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a free name beside `path`. What the block makes there then takes the place of `path`. Raises `OSError`."""
    scratch = path.with_name(f".lull-{short_id()}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise
