"""Tells the model what the sandbox refused, since a program's own error does not say who refused it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lull import CommandOutput

from .access import Attempts, Refusal
from .backend import Layout
from .destinations import LOCAL

_WAY_OUT = (
    "If it has to run outside the sandbox, call again with `outside_sandbox` set to the reason, and the user is asked. "
    "Part of the command may already have run."
)
_READ_ONLY = re.compile(r"Read-only file system|EROFS", re.IGNORECASE)
_NOT_PERMITTED = re.compile(r"Operation not permitted")  # how Seatbelt refuses
# A file that is a mount is "busy" to whoever deletes or replaces it.
_NOT_CHANGED = re.compile(
    r"^.*(?:Read-only file system|EROFS|resource busy|EBUSY|Operation not permitted).*$", re.IGNORECASE | re.MULTILINE
)
_GIT_SETTINGS = re.compile(r"(could not write|unable to write upstream).*config|config.*Device or resource busy")
_DENIED = re.compile(r"^.*(?:permission denied|EACCES|Operation not permitted).*$", re.IGNORECASE | re.MULTILINE)
_NO_NETWORK = re.compile(
    r"Could not resolve host|Temporary failure in name resolution|Network is unreachable|EAI_AGAIN|ENETUNREACH"
    r"|UnknownHostException",
    re.IGNORECASE,
)
_NEEDS_HOST = re.compile(r"no new privileges|sudo: |docker\.sock|Docker daemon|gpg failed|authentication agent")


@dataclass(frozen=True)
class FinishedCommand:
    """A command that has run in the sandbox."""

    command: str
    result: CommandOutput
    layout: Layout
    read_only: bool
    has_own_tmp: bool
    attempts: Attempts
    closed_ports: set[int]
    refusal: Refusal  # why those ports are closed

    @property
    def failed(self) -> bool:
        """Whether its exit status says so."""
        return self.result.exit_code != 0


def note_for(finished: FinishedCommand) -> str | None:
    """The note to add to a command's output, if the sandbox got in its way."""
    sentences = list(_about_hosts(finished))
    ruled_out = _ruled_out(finished)
    sentences += [f"{path} is read-only: {reason}" for path, reason in ruled_out]
    obstacles = list(_obstacles(finished, writes_are_explained=bool(ruled_out)))
    if obstacles:
        sentences += obstacles
        if not finished.read_only:
            sentences.append(_WAY_OUT)
    return f"Sandbox: {' '.join(sentences)}" if sentences else None


def _about_hosts(finished: FinishedCommand) -> Iterator[str]:
    refused = dict(finished.attempts.refused)
    text = f"{finished.command}\n{finished.result.output}"
    for port in sorted(finished.closed_ports):
        pattern = rf"\b{port}\b" if finished.failed else rf"(localhost|127\.0\.0\.1):{port}\b"
        if re.search(pattern, text if finished.failed else finished.command):
            refused[f"{LOCAL}:{port}"] = finished.refusal
    for name, refusal in refused.items():
        if refusal == "refused":
            yield f"The user has not allowed {name}; they can with `/sandbox allow {name}`."
        else:
            yield f'{name} is not allowed, and there is nobody to ask; `allow = ["{name}"]` under'
            yield "[extensions.sandbox] in the user's settings would allow it."
    if finished.failed and finished.attempts.allowed:
        names = ", ".join(finished.attempts.allowed)
        yield f"The command had to wait until the user allowed {names}. If that made it time out, run it again."


def _ruled_out(finished: FinishedCommand) -> list[tuple[Path, str]]:
    """For each of the policy's reasons, one read-only path that the command seems to have tried to change."""
    if not finished.layout.reasons:
        return []
    failures = "\n".join(_NOT_CHANGED.findall(finished.result.output))
    named = {reason: path for path, reason in finished.layout.reasons.items() if path.name in failures}
    return [(path, reason) for reason, path in named.items()]


def _obstacles(finished: FinishedCommand, *, writes_are_explained: bool) -> Iterator[str]:
    output = finished.result.output
    refused_write = _READ_ONLY if finished.has_own_tmp else _NOT_PERMITTED
    if refused_write.search(output) and finished.read_only:
        yield "The project is read-only for now; only $TMPDIR can be written."
        yield "If a program only wants to write its cache, turn that off or point it at $TMPDIR, and run it again,"
        yield "as in `pytest -p no:cacheprovider`."
    elif refused_write.search(output) and not writes_are_explained:
        yield "Only the project and $TMPDIR can be written, and not git's hooks and config or what Lull loads."
        one_of_each = {reason: path for path, reason in finished.layout.reasons.items()}
        yield from (f"Nor can {path}: {reason}" for reason, path in one_of_each.items())
        yield "If a program only wants a cache or settings folder, point its variable, or HOME, at $TMPDIR."
    elif _GIT_SETTINGS.search(output):
        yield "Git's config is read-only, so settings, remotes and upstreams were not saved."

    denials = "\n".join(_DENIED.findall(output))
    hidden = [str(path) for path in finished.layout.hidden if path.name in denials]
    if hidden:
        yield f"Hidden as secret or denied: {', '.join(hidden[:5])}. The user can lift that with an allow rule"
        yield "such as read(.env)."
    if not finished.failed:
        return
    if _NO_NETWORK.search(output):
        yield "Other hosts can be reached only through $HTTPS_PROXY, which this program did not use."
    if _NEEDS_HOST.search(output):
        yield "sudo, Docker, and the ssh and gpg agents are out of reach."
