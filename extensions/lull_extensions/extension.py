"""One load of one extension: who it is, whether it is still loaded, and what ends with it."""

import asyncio
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from lull_extensions.descriptors import Descriptor
from lull_extensions.loading.importer import Importer, Snapshot
from lull_extensions.loading.sources import Source
from lull_runtime.config.search_paths import ResourceFolder
from lull_runtime.errors import LullError, NotPermittedError, ReentrancyError, StaleContextError
from lull_runtime.immutable import immutable
from lull_runtime.system.command_runner import CommandWrapper
from lull_runtime.tools.toolbox import CallResolver
from lull_runtime.tools.types import Risk, Tool

Function = Callable[..., Any]
LoadState = Literal["loaded", "failed", "disabled", "replaced"]
Placement = Literal["above", "below"]  # of a widget, seen from the editor
# The parts of the screen that hold one thing.
Slot = Literal["header", "footer", "title", "working_message", "working_indicator", "theme", "editor_highlights"]
Drawn = Literal["call", "result", "message", "entry", "thinking"]  # what a renderer can draw

KEPT_ERRORS = 5
RECURRING_SECONDS = 2.0


class Exited(LullError):
    """Stands in for `SystemExit` and the like, which asyncio would let end the process."""


@immutable
class ExtensionInfo:
    """An extension as listings show it."""

    id: str
    source: str  # bundled, package, installed, user, project or given
    path: Path | None
    state: LoadState
    errors: tuple[str, ...] = ()  # of its load, and the latest since


@immutable
class ToolMetadata:
    """What an extension has added to a tool, which may be another's."""

    risk: Risk | None = None
    tags: tuple[str, ...] = ()
    label: str = ""
    description: str = ""


class Extension:
    """A loaded extension. Its commands, flags, jobs and states are kept by the parts of the host that run them."""

    def __init__(self, source: Source, *, trusted: bool, snapshot: Snapshot | None = None) -> None:
        self.id = source.id
        self.source = source
        self.trusted = trusted
        self.is_outsider = source.kind not in ("core", "bundled")  # it is no part of Lull
        self.importer = Importer(source, snapshot)
        self.alive = True
        self.in_setup = False
        self.errors: list[str] = []
        self._failed_at = 0.0  # the time of the latest
        self.unapplied: list[str] = []  # decorators that were made and never given a function
        self.handlers: dict[str, list[Function]] = {}
        self.policies: list[Function] = []
        self.resolvers: list[CallResolver] = []
        self.approvers: list[Function] = []
        self.command_runners: list[CommandWrapper] = []
        self.redactors: list[Callable[[str], str]] = []
        self.tools: dict[str, Tool] = {}
        self.replacing: set[str] = set()  # the tools that it registered with replace=True
        self.running_filters = 0  # calls of its `synthetic` handlers that have not returned
        self.tool_metadata: dict[str, ToolMetadata] = {}
        self.resource_folders: list[ResourceFolder] = []
        self.renderers: dict[str, Function] = {}
        self.item_renderers: dict[tuple[Drawn, str], Function] = {}  # these are told `expanded` too
        self.key_handlers: list[Function] = []
        self.providers: list[str] = []
        self.descriptors: dict[str, Descriptor] = {}
        self.channels: dict[str, list[Function]] = {}
        self.statuses: dict[str, Any] = {}  # each a string, or Rich's Text
        self.widgets: dict[Placement, dict[str, Any]] = {"above": {}, "below": {}}
        self.slots: dict[str, Any] = {}
        self.completers: dict[str, Function] = {}  # by trigger
        self.settings_schemas: list[type] = []
        self.published: dict[str, Any] = {}
        self.tasks: dict[asyncio.Task[Any], bool] = {}  # whether each ends with the session
        self.on_unload: set[Callable[[], object]] = set()

    @property
    def shown_id(self) -> str | None:
        """The id that events and listings name: `None` for what Lull does in its own name."""
        return None if self.source.kind == "core" else self.id

    def check(self) -> None:
        """Raise `StaleContextError` if this load is over."""
        if not self.alive:
            raise StaleContextError(f"{self.id} has been reloaded or unloaded since; use the `pi` of its latest setup")

    def require_trust(self, action: str) -> None:
        """Raise `NotPermittedError` unless the extension is bundled, or trusted in the user's settings."""
        if not self.trusted:
            raise NotPermittedError(f'{action} needs trust; add "{self.id}" to trusted_extensions in your settings')

    def note_error(self, line: str) -> None:
        """Keep an error for listings, which show the latest few."""
        self.errors = [*self.errors, line][-KEPT_ERRORS:]
        self._failed_at = time.monotonic()

    def is_recurring(self, line: str) -> bool:
        """Whether all the kept errors are this one, and the latest was just now."""
        return self.errors == [line] * KEPT_ERRORS and time.monotonic() - self._failed_at < RECURRING_SECONDS

    def locate(self, error: BaseException, *, quote: bool = True) -> str:
        """Describe an error as `file:line: cause`, at the innermost line that is the extension's own.

        Without `quote` the cause is only the kind of error, since its message may hold a secret.
        """
        while isinstance(error, ExceptionGroup):  # a TaskGroup's, which says nothing itself
            error = error.exceptions[0]
        cause = " ".join(_cause(error, quote).split())
        root = self._root()
        if root is None or (self.source.kind == "bundled" and type(error) is LullError):  # its words for the user
            return cause
        for file, line in reversed(_places(error)):
            if file.is_relative_to(root):
                return f"{file.relative_to(root.parent)}:{line}: {cause}"
        return f"{root.name}: {cause}"

    def _root(self) -> Path | None:
        """The file or folder that holds its code."""
        if self.importer.root:
            return self.importer.root
        code = getattr(self.source.setup, "__code__", None)
        return Path(code.co_filename) if code else None


def _cause(error: BaseException, quote: bool) -> str:
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename:
        return f"{kind}: {error.msg}"
    if isinstance(error, ReentrancyError):  # its words are always Lull's own
        return str(error)
    if not quote:
        return kind
    if isinstance(error, LullError):
        return str(error)
    return f"{kind}: {error}".removesuffix(": ")


def _places(error: BaseException) -> list[tuple[Path, int]]:
    """The file and line of each frame of the traceback, the innermost last."""
    if isinstance(error, Exited) and error.__cause__:
        error = error.__cause__
    places = [(Path(frame.f_code.co_filename), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((Path(error.filename), error.lineno or 1))
    return places
