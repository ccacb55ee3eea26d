"""Lists sessions with each fork under its parent, and searches their names and their text."""

import asyncio
import time
from collections.abc import Sequence
from itertools import takewhile

from lull_runtime.storage.session_list import SessionInfo, containing
from lull_runtime.system.units import age, counted, short_path
from lull_tui.panels.picker import Picker
from lull_tui.widgets.rows import Row, one_line, spread

_PAUSE = 0.15  # in typing, before the files are read


def nested(sessions: Sequence[SessionInfo]) -> list[tuple[SessionInfo, int]]:
    """Each with its depth. `sessions` come newest first, and a family takes the place of its newest member."""
    by_path = {str(session.path): session for session in sessions}
    children: dict[str | None, list[SessionInfo]] = {}
    placed: set[str] = set()
    for session in sessions:
        line: dict[str, SessionInfo] = {}
        path: str | None = str(session.path)
        while path in by_path and path not in placed and path not in line:
            line[path] = by_path[path]
            path = line[path].parent
        parent = path if path in placed else None
        for path, member in reversed(line.items()):
            children.setdefault(parent, []).append(member)
            placed.add(parent := path)
    rows, stack = [], [(session, 0) for session in reversed(children.get(None, []))]
    while stack:
        rows.append(row := stack.pop())
        stack += ((child, row[1] + 1) for child in reversed(children.get(str(row[0].path), [])))
    return rows


def title_of(session: SessionInfo) -> str:
    return one_line(session.name or session.first_prompt) or (session.path.name if session.error else "(no prompt)")


class SessionPicker(Picker):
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
        self._rows = nested([session for session in sessions if session.name or not named])
        self._current = current
        self._everywhere = everywhere
        self._in_text: list[int] = []
        self._merged: tuple[object, object, Sequence[int]] = (None, None, ())
        self._reading: asyncio.Task[None] | None = None
        scope = "for this folder" if everywhere else "for all folders"
        super().__init__(
            f"Resume a {'named ' * named}session · {'all folders' if everywhere else 'this folder'}",
            [f"{s.name or ''} {s.first_prompt} {s.cwd * everywhere}".strip() for s, _ in self._rows],
            group="In /resume",
            actions={"confirm": "to resume", "resume_scope": scope, "resume_delete": "to delete"},
            empty="Nothing matches." if self._rows else "No sessions yet.",
            ranked=False,
            query=query,
            at=at,
        )
        self.answer.add_done_callback(lambda _: self._reading and self._reading.cancel())
        self.typed()

    def session(self, index: int) -> SessionInfo:
        return self._rows[index][0]

    @property
    def found(self) -> Sequence[int]:
        by_title = self.search.found
        if self._merged[0] is not by_title or self._merged[1] is not self._in_text:
            merged = list(dict.fromkeys([*by_title, *self._in_text])) if self._in_text else by_title
            self._merged = (by_title, self._in_text, merged)
        return self._merged[2]

    @property
    def searching(self) -> bool:
        return self.search.running or bool(self._reading and not self._reading.done())

    def typed(self) -> None:
        super().typed()
        self._in_text = []
        if self._reading:
            self._reading.cancel()
        if len(query := self.query.strip()) > 1:
            self._reading = asyncio.ensure_future(self._read(query))

    async def _read(self, query: str) -> None:
        await asyncio.sleep(_PAUSE)
        place = {session.path: index for index, (session, _) in enumerate(self._rows)}
        wanted = takewhile(lambda _: self.query.strip() == query and not self.answer.done(), (s for s, _ in self._rows))
        self._in_text = await asyncio.to_thread(lambda: [place[found.path] for found in containing(wanted, query)])
        self.redraw()

    def row(self, index: int, width: int) -> Row:
        session, depth = self._rows[index]
        lead = "  " * min(depth - 1, 6) + "└ " if depth and not self.query else ""
        facts = [
            "current" * (session.id == self._current),
            short_path(session.cwd) * self._everywhere,
            "cannot be opened" if session.error else counted(session.messages, "message"),
            age(time.time() - session.modified),
        ]
        title = [(lead, "muted"), (title_of(session), "accent" if session.name else "")]
        return spread(title, [(" · ".join(filter(None, facts)), "error" if session.error else "muted")], width + 2)
