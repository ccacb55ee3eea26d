"""What Lull has learnt about models, kept between runs. Any of these files may be deleted or damaged at no loss."""

import json
from contextlib import suppress
from pathlib import Path

from lull_runtime.errors import StorageError
from lull_runtime.messages import Json
from lull_runtime.system import files


def read_cache(path: Path, version: str) -> Json:
    """Return what was saved under `version`, or nothing."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return dict(json.loads(files.read_regular(path))[version])
    return {}


def write_cache(path: Path, version: str, content: Json) -> None:
    """Replace the file. If that fails, the content is learnt again in the next run."""
    with suppress(StorageError):
        files.write_whole(path, json.dumps({version: content}).encode(), sync=False)
