"""Tells other Lull processes that a session is open here, and whether it is working, waiting or idle."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import replace

from lull_extensions.session import Session
from lull_runtime.errors import StorageError
from lull_runtime.messages import UserMessage
from lull_runtime.storage.live_sessions import LiveRecord, LiveSession, SessionStatus, forget_killed, killed_sessions
from lull_runtime.system.ids import short_id

_DELAY_SECONDS = 0.2  # a run changes its state many times a second, and a short `-p` need write nothing
_TITLE_CHARS = 200
_KEEP_KILLED_SECONDS = 7 * 86_400


class Presence:
    """Keeps a session's record in the `live` folder current, until the session closes."""

    def __init__(self, session: Session, version: str) -> None:
        self.socket: str | None = None
        self.detached = False
        self._session = session
        self._version = version
        self._record: LiveRecord | None = None
        self._written: LiveSession | None = None
        self._first_prompts: dict[str, str] = {}  # by the session's id
        self._ids = [session.id]  # of each session that has been current, the oldest first
        self._timer: asyncio.TimerHandle | None = None
        self._stop_watching = session.watch(self.update_soon)
        session.supervisor.on_close(self._close)

    @property
    def status(self) -> SessionStatus:
        """What the session is doing."""
        activities = self._session.activities()
        if any(activity.kind == "dialog" for activity in activities):
            return "waiting"
        return "working" if activities or self._session.has_working_subagents else "idle"

    def update_soon(self) -> None:
        """Update the record in a moment, once for all the changes until then."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_DELAY_SECONDS, self._update_if_possible)

    def update(self) -> None:
        """Update the record now, if anything in it has changed. Raises StorageError."""
        current = self._describe()
        if self._written and current == replace(self._written, changed=current.changed):
            return
        if self._record is None:
            self._record = self._create_record()
        self._record.write(current)
        self._written = current

    def _update_if_possible(self) -> None:
        self._timer = None
        with suppress(StorageError):  # on a full disk, the session's own writes report it
            self.update()

    def _create_record(self) -> LiveRecord:
        folder = self._session.paths.live
        # That a detached session was killed is news to the user, so its record waits for them to come back.
        cutoff = time.time() - _KEEP_KILLED_SECONDS
        forget_killed(folder, [one for one in killed_sessions(folder) if not one.detached or one.changed < cutoff])
        try:
            return LiveRecord(folder, short_id())
        except OSError as error:
            raise StorageError(f"could not write in {folder}: {error.strerror}") from error

    def _describe(self) -> LiveSession:
        session = self._session
        if session.id not in self._ids:
            self._ids.append(session.id)
        return LiveSession(
            id=session.id,
            path=str(session.path) if session.is_saved else None,
            cwd=str(session.cwd),
            title=session.name or self._first_prompt(),
            status=self.status,
            changed=time.time(),
            pid=os.getpid(),
            version=self._version,
            socket=self.socket,
            detached=self.detached,
            earlier_ids=[one for one in self._ids if one != session.id],
        )

    def _first_prompt(self) -> str:
        session = self._session
        if session.id not in self._first_prompts and session.is_saved:
            for entry in session.branch():
                if isinstance(entry.message, UserMessage):
                    self._first_prompts[session.id] = session.redact(entry.message.text)[:_TITLE_CHARS]
                    break
        return self._first_prompts.get(session.id, "")

    def _close(self) -> None:
        self._stop_watching()
        if self._timer:
            self._timer.cancel()
        if self._record:
            self._record.remove()
