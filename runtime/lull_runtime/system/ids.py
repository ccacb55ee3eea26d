"""Makes random ids."""

import uuid


def new_id() -> str:
    """Return a random UUID, with its dashes."""
    return str(uuid.uuid4())


def short_id(length: int = 8) -> str:
    """Return `length` hexadecimal digits of a random UUID, at most 32."""
    return uuid.uuid4().hex[:length]
