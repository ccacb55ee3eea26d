"""What the bundled extensions send each other through `pi.events`."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from lull_extensions.api import ExtensionAPI


@dataclass
class CheckpointCoverage:
    """The question whether `/undo` could take back what a command does to these paths.

    Await `pi.events.emit("rewind:coverage", question)`, and rewind fills in the answer.
    """

    root: Path  # the asking context's `work_root`
    paths: list[Path]
    enabled: bool = False  # whether checkpoints are being taken
    uncovered: list[Path] = field(default_factory=list)  # those that are, or hold, something that is not saved


# The rest are typed dicts, which cost the start next to nothing. A key that is not required is part of the answer,
# unless its comment says otherwise, and stays absent while the extension that answers is off.


class ChangedFilesQuery(TypedDict):
    """On `rewind:changes`: which files have this session's tool calls left changed?"""

    since: float  # as `time.time()` gives it
    paths: NotRequired[list[str]]
    notes: NotRequired[list[str]]  # on what undo could not see
    error: NotRequired[str]


class PlanStatus(TypedDict):
    """On `plan:status`: is plan mode on? Send it with `active=False`."""

    active: bool


class BackgroundSubagents(TypedDict):
    """On `subagent:background`: which subagents work in the background? Send it with `tasks=[]`."""

    tasks: list[asyncio.Task[None]]  # to wait for; each ends once its report is sent


class OnlyLooksQuery(TypedDict):
    """On `permissions:only-looks`: does every part of the command surely only look?"""

    command: str
    only_looks: NotRequired[bool]


class AddedRules(TypedDict):
    """On `permissions:add`: rules from a file of the sender's. They replace those sent for that file before."""

    source: str
    deny: list[str]
    ask: list[str]


class SubagentStop(TypedDict):
    """On `subagent:stop`: a subagent has given its report."""

    session_id: str
    agent_type: str
    report: str
    times_continued: int
    continue_with: list[str]  # a text that a handler adds sends the subagent back to work


class WorktreeRequest(TypedDict, total=False):
    """On `worktree:create`: lend the worktree `name`, or a new one that is named after `hint`."""

    hint: str
    name: str
    path: str
    branch: str
    error: str


class WorktreeRelease(TypedDict):
    """On `worktree:release`: take a worktree back, and remove it if nothing would be lost."""

    name: str
    removed: NotRequired[bool]
    note: NotRequired[str]  # for the user


class McpServerFile(TypedDict):
    """On `mcp:add_file`: a plugin's table of MCP servers. There is no answer."""

    path: str
    variables: NotRequired[dict[str, str]]
    servers: NotRequired[dict[str, Any]]  # the table, if it is not to be read from the file


class PluginRequest(TypedDict):
    """On `claude:plugin`: load the plugin in `folder` as a part of the sender."""

    pi: ExtensionAPI
    folder: Path
    error: str | None  # what to say if nobody answers; None once it is loaded
