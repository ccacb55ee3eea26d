"""Decides which hosts and local ports commands may reach, by asking the user once for each."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from lull import ExtensionAPI, LullError, file_lock, match_name, one_line, read_json, save_file

from .destinations import ConnectingProgram, Destination, name_of

FOR_SESSION = "Allow for this session"
FOR_PROJECT = "Always allow, in this project"
NO = "No"
NO_AND_STOP = "No, and stop"
_FORMAT_VERSION = 1

Refusal = Literal["refused", "nobody to ask"]


@dataclass(eq=False)
class Attempts:
    """What was tried on the network while one command ran."""

    refused: dict[str, Refusal] = field(default_factory=dict)
    allowed: list[str] = field(default_factory=list)  # by an answer that the command had to wait for


class ProjectHosts:
    """The hosts that are always allowed in one project, in a file of the user's."""

    def __init__(self, locate: Callable[[], Path], project: Path) -> None:
        self._locate = locate  # raises OSError if Lull's data folder cannot be written
        self._project = project

    @property
    def _path(self) -> Path:
        return self._locate()

    def read(self) -> list[str]:
        """Return the hosts. Raises LullError if the file is damaged."""
        try:
            self._path.stat()
        except OSError:
            return []
        try:
            stored = read_json(self._path)
        except LullError:
            stored = None
        match stored:
            case {"version": version, "allow": list(names)} if version == _FORMAT_VERSION:
                return [str(name) for name in names]
        raise LullError(f"{self._path} is damaged or from a newer Lull, so its hosts ask again; use /sandbox forget")

    def add(self, name: str) -> None:
        """Store one more, beside those that other sessions have stored."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(self._path.with_suffix(".lock")):
            names = sorted({*self.read(), name})
            stored = {"version": _FORMAT_VERSION, "project": str(self._project), "allow": names}
            save_file(self._path, json.dumps(stored, indent=2).encode())

    def clear(self) -> None:
        """Forget them all."""
        self._path.unlink(missing_ok=True)


class Access:
    """The user's answers, and the questions that are open. Answers outlast a reload."""

    def __init__(self, pi: ExtensionAPI, configured: Sequence[str], project: ProjectHosts) -> None:
        self._pi = pi
        self._configured = list(_patterns(pi, configured))
        self._project = project
        self._answers: dict[str, bool] = pi.memory.setdefault("answers", {})
        self._installers: dict[
            ConnectingProgram, str
        ] = {}  # the choice for each package manager, until the next command
        self._questions: dict[str, asyncio.Task[None]] = {}
        self._dismissed: set[str] = set()  # not asked about again until the next command
        self._is_waived = False  # until the next command starts
        self._turn = asyncio.Lock()
        self._attempts: list[Attempts] = []
        self._stored: set[str] = set()
        try:
            self._stored.update(project.read())
        except LullError as error:
            pi.context.ui.notify(str(error), "warning")

    def verdict(self, destination: Destination) -> bool | None:
        """Whether it may be reached; `None` if the user has to be asked."""
        name = destination.name
        if name in self._stored or any(match_name(name, pattern) for pattern in self._configured):
            return True
        if name in self._answers:
            return self._answers[name]
        if self._is_waived:
            return True
        if name in self._dismissed or not self._pi.context.has_ui:
            return False
        return None

    async def permits(self, destination: Destination, client: ConnectingProgram | None) -> bool:
        """Decide about one connection. Those that arrive while the question is open share its answer."""
        name = destination.name
        if self.verdict(destination) is None:
            if name not in self._questions:
                self._questions[name] = self._pi.spawn(self._ask(destination, client))
                self._questions[name].add_done_callback(lambda _: self._questions.pop(name))
            await asyncio.wait([self._questions[name]])
        if self.verdict(destination):
            return True
        for attempts in self._attempts:
            attempts.refused[name] = self.refusal
        return False

    @property
    def refusal(self) -> Refusal:
        """Why a destination that is not allowed is not."""
        return "refused" if self._pi.context.has_ui else "nobody to ask"

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[Attempts]:
        """Collect the attempts of one command. Its end waits for open questions, and an abort withdraws them."""
        attempts = Attempts()
        self._is_waived = False
        self._dismissed.clear()
        self._installers.clear()
        self._attempts.append(attempts)
        try:
            yield attempts
            if self._questions:  # the program gave up before the user answered
                await asyncio.wait(self._questions.values())
        except asyncio.CancelledError:
            for question in self._questions.values():
                question.cancel()
            raise
        finally:
            self._attempts.remove(attempts)
        # The proxy cannot tell commands apart. One in the background should not be blamed for what this one is told.
        for other in self._attempts:
            other.refused = {name: why for name, why in other.refused.items() if name not in attempts.refused}
            other.allowed = [name for name in other.allowed if name not in attempts.allowed]

    def allow(self, name: str, choice: str) -> None:
        """Let commands reach a destination, for the session or always in this project."""
        self._answers[name] = True
        if choice == FOR_PROJECT:
            try:
                self._project.add(name)
                self._stored.add(name)
            except (LullError, OSError) as error:
                self._pi.context.ui.notify(f"{name} is allowed for this session only: {error}", "warning")

    def withdraw_question(self, name: str) -> None:
        """Close the question about a destination, if one is open."""
        if name in self._questions:
            self._questions[name].cancel()

    def follow_mode(self, mode: str) -> None:
        """Take note of the permission mode. In `all` nothing asks, not even for commands that are already running."""
        self._is_waived = mode == "all"
        if self._is_waived:
            for question in self._questions.values():
                question.cancel()

    def forget_session(self) -> None:
        """Drop the answers that were for the session."""
        self._answers.clear()

    def forget_all(self) -> None:
        """Drop the stored answers too."""
        self.forget_session()
        self._stored.clear()
        self._project.clear()

    def describe(self) -> list[str]:
        """Lines that list what is allowed and what was refused."""
        stored = sorted(self._stored)
        groups = {
            "Allowed by your settings": self._configured,
            "Allowed in this project": stored,
            "Allowed for this session": [name for name, yes in self._answers.items() if yes and name not in stored],
            "Refused for this session": [name for name, yes in self._answers.items() if not yes],
        }
        return [f"{title}: {', '.join(names)}" for title, names in groups.items() if names]

    async def _ask(self, destination: Destination, client: ConnectingProgram | None) -> None:
        name = destination.name
        ui = self._pi.context.ui
        # In turn, since an installer's answer settles the questions that wait behind it.
        async with self._turn:
            choice: str | None
            if client in self._installers and not destination.is_local:
                choice = self._installers[client]
                ui.notify(f"{one_line(client.program)} also downloads from {name}, which your answer covers.")
            else:
                choice = await ui.select(_question(destination, client), [FOR_SESSION, FOR_PROJECT, NO, NO_AND_STOP])
            if choice is None:
                self._dismissed.add(name)
            elif choice in (NO, NO_AND_STOP):
                self._answers[name] = False
                if choice == NO_AND_STOP:
                    self._pi.context.abort()
            else:
                self.allow(name, choice)
                if client and client.installs_packages:
                    self._installers[client] = choice
                for attempts in self._attempts:
                    attempts.allowed.append(name)


def _patterns(pi: ExtensionAPI, configured: Sequence[str]) -> Iterator[str]:
    for text in configured:
        try:
            if "*" in text:
                yield text.strip().lower().rpartition("://")[2].rstrip("/")
            else:
                yield name_of(text)
        except LullError as error:
            pi.context.ui.notify(f"In allow under [extensions.sandbox], {error}.", "warning")


def _question(destination: Destination, client: ConnectingProgram | None) -> str:
    program = one_line(client.program, 30) if client else "a command"
    if client and client.installs_packages:
        return f"Let {program} reach {destination.name}, and the hosts that it downloads from?"
    if destination.is_local:
        return f"Let {program} reach {destination.name}, a server outside the sandbox?"
    return f"Let {program} reach {destination.name}?"
