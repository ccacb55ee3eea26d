"""What the client that drives a session is allowed to do."""

from collections.abc import Iterable

from lull_runtime.errors import NotPermittedError, RegistrationError

SCOPES = ("read", "write", "approve", "admin")


def check_scopes(scopes: Iterable[str]) -> tuple[str, ...]:
    """Return the scopes as a tuple. Raises `RegistrationError` for an unknown one, or for a bare string."""
    listed = (repr(scopes),) if isinstance(scopes, str) else tuple(scopes)
    for scope in listed:
        if scope not in SCOPES:
            raise RegistrationError(f"unknown scope {scope}; give a list of {', '.join(SCOPES)}")
    return listed


class Scopes:
    """The scopes that the client has. `admin` covers all."""

    def __init__(self, granted: Iterable[str]) -> None:
        self._granted = frozenset(granted)

    def require(self, scope: str, action: str) -> None:
        """Raise `NotPermittedError` unless the client has the scope."""
        if "admin" not in self._granted and scope not in self._granted:
            raise NotPermittedError(f"{action} needs the {scope} scope, which --scopes does not give this client")
