"""The picker of /resume: lists sessions with each fork under its parent, and searches their names and their text."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lull_runtime.storage.live_sessions import BY_URGENCY, LiveSession, live_sessions
from lull_runtime.storage.session_list import SessionInfo, containing, with_running
from lull_runtime.system.paths import in_main_checkout, project_root
from lull_runtime.system.units import age, counted, short_path
from lull_tui.panels.picker import Picker
from lull_tui.widgets.rows import Row, dotted, excerpt, spread

_TYPING_PAUSE_SECONDS = 0.15  # before the files are read
_MAX_INDENT = 6
_REFRESH_SECONDS = 0.5
_STATUS_WORDS = {"waiting": "needs an answer", "working": "working", "idle": "idle"}


class _SessionRow(NamedTuple):
    """A session in the list, indented below the one that it was forked from."""

    session: SessionInfo
    depth: int  # 0 unless it is a fork of a listed session


class SessionPicker(Picker):
    """Picks a session. Matches in titles come at once; those in the files' text are added when they have been read.

    `current` is the id of the open session. `everywhere` says that the list covers all folders, and with `named`,
    only sessions that have a name are shown. Those that run in other processes come first, and say what they are doing.
    """

    def __init__(
        self,
        sessions: Sequence[SessionInfo],
        current: str,
        *,
        everywhere: bool,
        named: bool,
        query: str = "",
        at: int = 0,
    ) -> None:
        if named:
            sessions = [session for session in sessions if session.name]
        self._stored = sessions
        self._running: list[LiveSession] = []
        self._rows = _nest_forks(sessions)
        self._current_id = current
        self._everywhere = everywhere
        self._found_in_text: list[int] = []
        self._all_found: Sequence[int] = ()
        self._all_found_for: Sequence[int] | None = None  # the matches in titles that `_all_found` was made from
        self._text_search: asyncio.Task[None] | None = None

        what = "a named session" if named else "a session"
        scope = "all folders" if everywhere else "this folder"
        other_scope = "this folder" if everywhere else "all folders"
        super().__init__(
            f"Resume {what} · {scope}",
            [self._searched_text(row.session) for row in self._rows],
            group="In /resume",
            actions={"confirm": "to resume", "resume_scope": f"for {other_scope}", "resume_delete": "to delete"},
            empty="Nothing matches." if self._rows else "No sessions yet.",
            ranked=False,
            query=query,
            at=at,
        )
        self.answer.add_done_callback(lambda _: self._cancel_text_search())
        self.query_changed()

    @classmethod
    def of_running(cls, live_folder: Path) -> "SessionPicker":
        """A picker that lists only the running sessions."""
        picker = cls([], "", everywhere=True, named=False)
        picker.title = "Attach to a running session"
        picker.offer("", {"confirm": "to attach"})
        picker.follow_running(live_folder)
        return picker

    def follow_running(self, live_folder: Path) -> None:
        """List the sessions that run in other processes too, and keep them current while the picker is open."""
        if self.answer.done():
            return
        running = [session for session in live_sessions(live_folder) if session.id != self._current_id]
        # Rows that move during a search would lose the user's place in it.
        if running != self._running and not (self.query and self._running):
            self._show_running(running)
        asyncio.get_running_loop().call_later(_REFRESH_SECONDS, self.follow_running, live_folder)

    def runs_elsewhere(self, index: int) -> bool:
        """Whether another process has this session open, and can be attached to."""
        return any(running.socket and running.id == self.session(index).id for running in self._running)

    def session(self, index: int) -> SessionInfo:
        """Return the session for a `Picked.item`."""
        return self._rows[index].session

    @property
    def found(self) -> Sequence[int]:
        in_titles = self.search.found
        if not self._found_in_text:
            return in_titles
        if self._all_found_for is not in_titles:
            self._all_found = list(dict.fromkeys([*in_titles, *self._found_in_text]))
            self._all_found_for = in_titles
        return self._all_found

    @property
    def searching(self) -> bool:
        is_reading = self._text_search is not None and not self._text_search.done()
        return is_reading or self.search.running

    def query_changed(self) -> None:
        super().query_changed()
        self._found_in_text = []
        self._cancel_text_search()
        query = self.query.strip()
        if len(query) > 1:
            self._text_search = asyncio.ensure_future(self._search_text(query))

    def row(self, index: int, width: int) -> Row:
        session, depth = self._rows[index]
        indent = ""
        if depth > 0 and not self.query:
            indent = "  " * min(depth - 1, _MAX_INDENT) + "└ "
        title = [(indent, "muted"), (title_of(session), "accent" if session.name else "")]
        if session.status != "closed" and session.id != self._current_id:
            place = _worktree_label(session) or short_path(session.cwd)
            facts = dotted(_STATUS_WORDS[session.status], session.check_result, place)
            return spread(title, [(facts, "warning" if session.status == "waiting" else "muted")], width + 2)
        facts = dotted(
            "current" if session.id == self._current_id else "",
            session.check_result,
            _worktree_label(session) or (short_path(session.cwd) if self._everywhere else ""),
            "cannot be opened" if session.error else counted(session.messages, "message"),
            age(time.time() - session.modified),
        )
        return spread(title, [(facts, "error" if session.error else "muted")], width + 2)

    def _show_running(self, running: list[LiveSession]) -> None:
        """Put the running sessions on top, the most urgent first. Once the user has moved, the selection stays."""
        selected = self.session(self.current).id if self.listing.at > 0 and self.current >= 0 else None
        self._running = running
        sessions = with_running(self._stored, running, add_unlisted=True)
        on_top = [session for session in sessions if session.status != "closed"]
        on_top.sort(key=lambda session: BY_URGENCY.index(session.status))
        closed = [session for session in sessions if session.status == "closed"]
        self._rows = [_SessionRow(session, 0) for session in on_top] + _nest_forks(closed)
        ids = [row.session.id for row in self._rows]
        self.empty = "Nothing matches." if self._rows else "No sessions yet."
        self.show(
            [self._searched_text(row.session) for row in self._rows], ids.index(selected) if selected in ids else 0
        )

    def _searched_text(self, session: SessionInfo) -> str:
        folder = session.cwd if self._everywhere else ""
        return f"{session.name or ''} {session.first_prompt} {folder}".strip()

    def _cancel_text_search(self) -> None:
        if self._text_search:
            self._text_search.cancel()

    async def _search_text(self, query: str) -> None:
        await asyncio.sleep(_TYPING_PAUSE_SECONDS)
        self._found_in_text = await asyncio.to_thread(self._rows_containing, query)
        self._all_found_for = None
        self.redraw()

    def _rows_containing(self, query: str) -> list[int]:
        index_of = {row.session.path: index for index, row in enumerate(self._rows)}
        return [index_of[session.path] for session in containing(self._sessions_while_wanted(query), query)]

    def _sessions_while_wanted(self, query: str) -> Iterator[SessionInfo]:
        """Yield the sessions until the query changes or the picker closes, as a thread cannot be cancelled."""
        for row in self._rows:
            if self.query.strip() != query or self.answer.done():
                return
            yield row.session


def title_of(session: SessionInfo) -> str:
    """Return what a session is called in lists: its name, or else its first prompt."""
    title = excerpt(session.name or session.first_prompt)
    if title:
        return title
    return session.path.name if session.error else "(no prompt)"


def _worktree_label(session: SessionInfo) -> str:
    folder = Path(session.cwd)
    if in_main_checkout(folder) == folder:
        return ""
    return f"worktree {project_root(folder).name}"


def _nest_forks(sessions: Sequence[SessionInfo]) -> list[_SessionRow]:
    """Order sessions, given newest first, so that forks follow their parent. A family ranks as its newest member."""
    children = _children_by_parent(sessions)
    rows = []
    stack = [_SessionRow(session, 0) for session in reversed(children.get(None, []))]
    while stack:
        row = stack.pop()
        rows.append(row)
        for child in reversed(children.get(str(row.session.path), [])):
            stack.append(_SessionRow(child, row.depth + 1))
    return rows


def _children_by_parent(sessions: Sequence[SessionInfo]) -> dict[str | None, list[SessionInfo]]:
    """Group sessions by their parent's path. Those whose parent is not listed come under None."""
    by_path = {str(session.path): session for session in sessions}
    children: dict[str | None, list[SessionInfo]] = {}
    placed: set[str] = set()
    for session in sessions:
        # The session and those of its ancestors that have no place yet. Edited files can form a loop.
        lineage: dict[str, SessionInfo] = {}
        path: str | None = str(session.path)
        while path in by_path and path not in placed and path not in lineage:
            lineage[path] = by_path[path]
            path = by_path[path].parent
        parent = path if path in placed else None
        for member_path, member in reversed(lineage.items()):
            children.setdefault(parent, []).append(member)
            placed.add(member_path)
            parent = member_path
    return children
