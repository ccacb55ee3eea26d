"""Adds instruction files to the conversation as the model reaches their folders, and keeps them and skills there.

They are appended as hidden messages, so all that was sent before stays as it was and the prompt cache holds. What has
been loaded is read from the branch, and so follows navigation, forks and reopening.
"""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from lull_runtime.agent.admissions import HOST, Admissions
from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.config.documents import read_document
from lull_runtime.config.instructions import InstructionReader, Instructions
from lull_runtime.config.skills import Skill, called_up_in
from lull_runtime.errors import AdmissionError, LullError
from lull_runtime.events import Origin
from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage, CustomMessage, Json, ToolCall, ToolResultMessage, UserMessage
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.message_format import encode_message
from lull_runtime.system.paths import folders_down_to, project_root
from lull_runtime.tokens import estimate_text
from lull_runtime.tools.paths import resolve_path

_METADATA_KEY = "instructionFile"
_SHARE_OF_WINDOW = 4  # one step adds at most a quarter of the window, so that this never sets off the next compaction
_COMMAND_CHARS = 1000  # of a command, that are searched for paths
_SEARCHED_ENTRIES = 10_000  # for the last compaction, at once. Failing that, the whole branch is read in slices
_OTHER_PEOPLES_CODE = frozenset({"node_modules", "site-packages", ".git"})


@immutable
class KnownFiles:
    """What the latest load found, which a session and its subagents share."""

    in_system_prompt: tuple[Path, ...] = ()
    skills: Sequence[Skill] = ()
    trusted: bool = False


@immutable
class LoadedFile:
    """A file whose text the model follows."""

    path: Path
    kind: Literal["instructions", "nested", "skill"]  # in the system prompt, loaded on the way, or an active skill


class ContextFiles:
    """Follows the branch, and says which files the next request lacks."""

    def __init__(self, cwd: Path, *, bus: Bus, current: CurrentSession, admissions: Admissions) -> None:
        self.known = KnownFiles()
        self._cwd = cwd
        self._bus = bus
        self._current = current
        self._admissions = admissions
        self._files_seen: set[Path] = set()  # by the file tools, whose folders have been noted
        self._start_over(None)

    def loaded(self) -> list[LoadedFile]:
        """The instruction files and skills that are in force on this branch."""
        self._follow_branch()
        return [*(LoadedFile(path, "instructions") for path in self.known.in_system_prompt), *self._holders]

    async def due(self, window: int) -> list[Json]:
        """The messages to append before the next request: files of new folders, and those that a compaction took."""
        self._follow_branch()
        texts = self._of_new_folders() | self._lost_in_compaction()
        room = window // _SHARE_OF_WINDOW
        messages = []
        for file, text in texts.items():
            if estimate_text(text) > room:
                self._bus.notify(f"{file.path} is too long for this model's window; it is told to read it.", "warning")
                text = f"{file.path} holds instructions for this work. Read the parts that you need."
            room -= estimate_text(text)
            try:
                text = await self._admissions.filter(text, Origin(None, "run_context"))
            except AdmissionError as error:
                self._bus.notify(f"{file.path}: not loaded: {error}", "warning")
                continue
            metadata = {_METADATA_KEY: str(file.path), "kind": file.kind}
            messages.append(encode_message(CustomMessage(HOST, text, False, metadata, "run_context")))
        return messages

    def _start_over(self, branch: list[Entry] | None) -> None:
        self._branch = branch
        self._entries_seen = 0
        self._last_reply = 0  # its index, when the branch was first seen
        self._holders: dict[LoadedFile, str] = {}  # the id of the latest entry that holds each file's text
        self._calls: dict[str, ToolCall] = {}  # of the last reply
        self._recent_calls: list[ToolCall] = []  # that succeeded since the last reply
        self._folders_seen: set[Path] = set()
        self._was_compacted = False

    def prepare(self, most: int) -> bool:
        """Look at no more than that many of the branch's new entries. Returns whether more are left."""
        branch = self._current.log.branch
        if branch is not self._branch:
            self._start_over(branch)
            self._entries_seen = _first_that_matters(branch)
            self._last_reply = _last_reply(branch)
        count = min(most, len(branch) - self._entries_seen)
        for index in range(self._entries_seen, self._entries_seen + count):
            if index >= self._last_reply or self._may_hold_a_file(branch[index]):
                self._take_in(branch[index])
        self._entries_seen += count
        return self._entries_seen < len(branch)

    def _follow_branch(self) -> None:
        self.prepare(len(self._current.log.branch))

    def _may_hold_a_file(self, entry: Entry) -> bool:
        """Whether an entry from before the last reply is worth reading, which in a long session few are."""
        role = entry.role
        if role in ("user", "assistant"):
            return bool(self.known.skills)
        if role == "toolResult":
            return any(any(self._skills_read_by(call)) for call in self._calls.values())
        return entry.type != "custom"

    def _take_in(self, entry: Entry) -> None:
        message = entry.message
        if entry.type == "compaction":
            self._was_compacted = True
        elif isinstance(message, AssistantMessage):
            self._calls = {call.id: call for call in message.calls}
            self._recent_calls = []
        elif isinstance(message, ToolResultMessage) and not message.is_error and message.call_id in self._calls:
            call = self._calls[message.call_id]
            self._recent_calls.append(call)
            self._activate(self._skills_read_by(call), entry)
        elif isinstance(message, CustomMessage) and message.source == HOST:
            if isinstance(message.metadata, dict) and _METADATA_KEY in message.metadata:
                file = LoadedFile(Path(message.metadata[_METADATA_KEY]), message.metadata["kind"])
                self._holders[file] = entry.id
        elif isinstance(message, UserMessage):
            self._activate(called_up_in(message.text, self.known.skills), entry)

    def _activate(self, skills: Iterable[Skill], entry: Entry) -> None:
        for skill in skills:
            self._holders[LoadedFile(skill.path, "skill")] = entry.id

    def _skills_read_by(self, call: ToolCall) -> Iterator[Skill]:
        if call.name != "read":
            return
        written = str(call.arguments.get("path"))
        for skill in self.known.skills:
            # The name is compared first, which spares the disk for nearly every call of a long session.
            if written.endswith(skill.path.name) and self._resolve(written) == skill.path.resolve():
                yield skill

    def _of_new_folders(self) -> dict[LoadedFile, str]:
        touched = [path if os.path.isdir(path) else path.parent for path in self._touched_paths()]
        touched = [folder for folder in touched if folder != self._cwd and folder not in self._folders_seen]
        if not touched:
            return {}
        root = project_root(self._cwd)
        folders = []
        for innermost in touched:
            for folder in folders_down_to(innermost, root):
                if folder.name in _OTHER_PEOPLES_CODE:
                    break
                if folder not in self._folders_seen and not self._cwd.is_relative_to(folder):
                    folders.append(folder)
                self._folders_seen.add(folder)
        if not folders:
            return {}

        already_read = tuple(file.path for file in self.loaded())
        reader = InstructionReader(root, trusted=self.known.trusted, already_read=already_read)
        files = [file for folder in folders for file in reader.of_project(folder)]
        for problem in reader.problems:
            self._bus.notify(problem, "warning")
        if files:
            names = ", ".join(os.path.relpath(file.path, self._cwd) for file in files)
            self._bus.notify(f"Following {names} too.")
        return {LoadedFile(file.path, "nested"): file.for_model() for file in files}

    def _touched_paths(self) -> list[Path]:
        """The files that the tools have read or written since the last request, and the paths that its calls name."""
        files = [path for path in self._current.workspace.seen if path not in self._files_seen]
        self._files_seen.update(files)
        words = [word for call in self._recent_calls for word in _possible_paths(call)]
        self._recent_calls = []
        known = set(map(str, files))
        named = [os.path.join(self._cwd, os.path.expanduser(word)) for word in words if "\0" not in word]
        return [*files, *(Path(os.path.realpath(path)) for path in named if path not in known and os.path.exists(path))]

    def _resolve(self, written: str) -> Path | None:
        try:
            return resolve_path(self._cwd, written)
        except LullError:
            return None

    def _lost_in_compaction(self) -> dict[LoadedFile, str]:
        """The files whose text has left the history, as they are on disk now. The last to load come first."""
        if not self._was_compacted:
            return {}
        self._was_compacted = False
        kept = set(self._current.history.sources)
        texts = {}
        for file, entry_id in reversed(self._holders.items()):
            if entry_id in kept:
                continue
            try:
                text = read_document(file.path, problems=[]).strip()  # they were reported when it first loaded
            except OSError as error:
                self._bus.notify(f"{file.path}: not loaded again after compaction: {error.strerror}", "warning")
            else:
                texts[file] = Instructions(file.path, text).for_model()
        return texts


def _first_that_matters(branch: list[Entry]) -> int:
    """Where to start reading a long branch. A request after a compaction held every file, so older entries add none."""
    has_reply = False
    first_kept = None
    for index in reversed(range(len(branch))[-_SEARCHED_ENTRIES:]):
        entry = branch[index]
        if first_kept is None and has_reply and entry.type == "compaction":
            first_kept = entry.data.get("firstKeptEntryId")
        if entry.id == first_kept:
            return index
        has_reply = has_reply or entry.role == "assistant"
    return 0


def _last_reply(branch: list[Entry]) -> int:
    return next((index for index in reversed(range(len(branch))) if branch[index].role == "assistant"), 0)


def _possible_paths(call: ToolCall) -> list[str]:
    """A call's `path`, or the words of its `command`."""
    path = call.arguments.get("path")
    command = call.arguments.get("command")
    if isinstance(path, str):
        return [path]
    if not isinstance(command, str):
        return []
    try:
        return shlex.split(command[:_COMMAND_CHARS].replace(";", " "))
    except ValueError:
        return command[:_COMMAND_CHARS].split()
