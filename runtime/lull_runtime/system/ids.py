"""Makes ids: random ones, and those that stand for a path."""

import os
import uuid
from pathlib import Path


def new_id() -> str:
    """Return a random UUID, with its dashes."""
    return str(uuid.uuid4())


def short_id(length: int = 8) -> str:
    """Return `length` hexadecimal digits of a random UUID, at most 32."""
    return uuid.uuid4().hex[:length]


def path_key(path: Path, length: int = 16) -> str:
    """Return `length` hexadecimal digits that are always the same for a path. Stored folders are named with them."""
    import hashlib

    return hashlib.sha256(os.fsencode(path)).hexdigest()[:length]
