"""Reads from the bundled extensions whose features the protocol has words for: plan mode and the to-do list."""

from lull_extensions.session import Session
from lull_runtime.errors import NotFoundError
from lull_runtime.messages import Json


def is_bundled_loaded(session: Session, extension: str) -> bool:
    """Whether that bundled extension is loaded. A user's replacement of it does not count, as its state may differ."""
    for info in session.extensions():
        if info.id == extension and info.state == "loaded" and info.source == "bundled":
            return True
    return False


def bundled_state(session: Session, extension: str, namespace: str) -> Json:
    """The session state of a bundled extension; empty if it is not loaded."""
    if not is_bundled_loaded(session, extension):
        return {}
    try:
        return session.get_state(extension, namespace)
    except NotFoundError:  # it is being reloaded
        return {}
