"""The errors that Lull raises on purpose. Each message names the thing, the cause and the way out, in one line."""

from collections.abc import Iterable

OUT_OF_MEMORY = "out of memory; allow Lull more, or start a new session (the saved ones are whole)"


class LullError(Exception):
    """The base of every error that Lull raises on purpose."""


class SetupError(LullError):
    """A flag, setting, model name or file is wrong. The command line exits with status 2."""


class NoModelError(SetupError):
    """No model was chosen and no provider has a key."""


class ProgramNotFoundError(SetupError):
    """A program that Lull needs is not installed."""

    def __init__(self, program: str) -> None:
        super().__init__(f"{program} is needed for that and is not on PATH; install it")
        self.program = program


class SessionLockedError(SetupError):
    """Another process has the session open."""

    def __init__(self, path: str) -> None:
        super().__init__(f"the session is open in another process; close that one, or use: lull --fork {path}")
        self.path = path


class StorageError(LullError):
    """Something could not be written to disk."""


class SessionBusyError(LullError):
    """A run is under way or due, and the caller asked for an idle session."""


class ReentrancyError(LullError):
    """The call would wait for the very code that made it."""


class StaleContextError(LullError):
    """The context or API object belongs to a finished callback or to extensions since reloaded."""


class NotFoundError(LullError):
    """No session, entry, command, tool or extension has that name."""


class AdmissionError(LullError):
    """The message was refused; nothing was stored."""


class NotPermittedError(LullError):
    """The extension or client lacks the trust or the scope for this."""


class RegistrationError(LullError):
    """An extension registered something that cannot work."""


class ToolError(LullError):
    """A tool could not do its work. The model gets an error result that holds just this message."""


def nearest_name(name: str, known: Iterable[str], similarity: float = 0.6) -> str | None:
    """Return the known name that a misspelt one may mean, in any letter case. A `similarity` of 1 allows no slip."""
    import difflib

    by_folded = {candidate.casefold(): candidate for candidate in known}
    near = difflib.get_close_matches(name.strip().casefold(), by_folded, n=1, cutoff=similarity)
    return by_folded[near[0]] if near else None


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the end of an error message, `; did you mean "x"?`, or "" if no known name is near."""
    meant = nearest_name(name, known)
    if meant is None:
        return ""
    return f'; did you mean "{meant}"?'
