"""Tells the model where and when it works.

The facts are stored once, before the first prompt, and the system prompt is built from that record ever after. A fact
that changes is appended as a hidden message, so the provider's cache holds across days and reopenings.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from lull_runtime.agent.admissions import HOST
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.config.system_prompt import Guidance
from lull_runtime.messages import Json
from lull_runtime.storage.log import STATE, record
from lull_runtime.system.surroundings import GitStatus, describe_branch, describe_project, describe_system

NOTE_KEY = "facts"  # in a note's metadata: the lines that it tells, by name
_NAMESPACE = "facts"
_VERSION = 1
_ESSENTIAL = ("date", "system", "project", "branch")  # even a small window has room for these
_FRESH_SECONDS = 5
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

Facts = dict[str, str]  # a line or a few for the model, by name


class SessionFacts:
    """The facts of the current session. It states none until `turn_on`, as a subagent has its parent's."""

    def __init__(self, cwd: Path, current: CurrentSession) -> None:
        self._cwd = cwd
        self._current = current
        self._from_extensions: Callable[[], Facts] | None = None
        self._status: GitStatus | None = None
        self._late_status: GitStatus | None = None  # one that the first request did not wait for
        self._provisional: Facts | None = None

    def turn_on(self, from_extensions: Callable[[], Facts]) -> None:
        """State facts from now on, with those of the extensions. Git is asked at once, while Lull starts."""
        self._from_extensions = from_extensions
        if self._stored() is None:
            self._status = GitStatus(self._cwd)

    def in_prompt(self, system: Sequence[str], folder: Path | None = None) -> Sequence[str]:
        """Return the system prompt with the facts after its first part. `folder` is where a subagent will work."""
        if self._from_extensions is None or not system:
            return system
        facts = self._stored()
        if facts is None:  # only counted or previewed, or given to a subagent, before the first prompt
            self._provisional = self._provisional or self._gather()
            facts = self._provisional
        if folder and folder != self._cwd:  # a worktree has its own branch, and no virtual environment
            facts = facts | _facts_of_folder(folder) | {"status": ""}
        essential = [facts[name] for name in _ESSENTIAL if facts.get(name)]
        others = [text for name, text in facts.items() if text and name not in _ESSENTIAL]
        first = "\n".join([system[0], "At the start of this session:", *essential])
        if not others:
            return [first, *system[1:]]
        return [first, Guidance("\n".join(others)), *system[1:]]

    async def prepare(self) -> None:
        """Give git a moment to answer, if the facts have yet to be stored."""
        if self._are_due:
            await self._refresh_status()

    def store(self) -> None:
        """Gather and store the facts, unless the branch has them."""
        if not self._are_due:
            return
        data = {"extension": HOST, "namespace": _NAMESPACE, "version": _VERSION, "value": self._gather()}
        self._current.log.append(record(STATE, data))
        self._status = None
        self._provisional = None

    def changes(self, *, with_branch: bool) -> Facts:
        """The facts that differ from what the model was last told in the history that it still has."""
        told = self._stored()
        if self._from_extensions is None or told is None:
            return {}
        told = told | self._told_by_notes()
        now = {"date": _today(), **self._from_extensions()}
        if with_branch:
            now["branch"] = describe_branch(self._cwd)
        if self._late_status and self._late_status.text:
            now["status"] = self._late_status.text
            self._late_status = None
        # What was stored has been redacted, and would otherwise differ for ever.
        redact = self._current.workspace.redact
        return {name: text for name, text in now.items() if text != told.get(name) and redact(text) != told.get(name)}

    @property
    def _are_due(self) -> bool:
        return self._from_extensions is not None and self._stored() is None

    def _told_by_notes(self) -> Facts:
        """What the notes in the history have told the model since the facts were stored."""
        told: Facts = {}
        for note in self._current.history.custom_messages:
            if note.source == HOST and isinstance(note.metadata, dict):
                told |= note.metadata.get(NOTE_KEY, {})
        return told

    def _stored(self) -> Facts | None:
        data: Json = self._current.log.states.get((HOST, _NAMESPACE), {})
        facts = data.get("value")
        if isinstance(facts, dict) and all(isinstance(text, str) for text in facts.values()):
            return facts
        return None

    async def _refresh_status(self) -> None:
        """Ask git again if its answer is old. In a large repository, the new answer follows in a note."""
        status = self._status
        is_fresh = status and status.text and time.monotonic() - status.started_at < _FRESH_SECONDS
        if status is None or not (is_fresh or status.is_running):
            status = GitStatus(self._cwd)
        await status.wait_if_quick()
        if status.text:
            self._status = status
        else:
            self._late_status = status

    def _gather(self) -> Facts:
        return {
            "date": _today(),
            "system": describe_system(),
            **_facts_of_folder(self._cwd),
            "status": self._status.text if self._status else "",
            **(self._from_extensions() if self._from_extensions else {}),
        }


def _facts_of_folder(folder: Path) -> Facts:
    return {"project": "\n".join(describe_project(folder)), "branch": describe_branch(folder)}


def _today() -> str:
    now = time.localtime()
    return f"Date: {_WEEKDAYS[now.tm_wday]}, {time.strftime('%Y-%m-%d', now)}"
