"""One load of one extension, and all that it has registered."""

import asyncio
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lull_extensions.loading.importer import Importer, Snapshot
from lull_extensions.loading.sources import Source
from lull_runtime.errors import LullError, ReentrancyError, StaleContextError
from lull_runtime.tools.types import Risk, Tool

if TYPE_CHECKING:
    from lull_extensions.commands import Command
    from lull_extensions.descriptors import Descriptor
    from lull_extensions.state import SessionState

Function = Callable[..., Any]


@dataclass(frozen=True)
class ExtensionInfo:
    id: str
    source: str  # bundled, package, installed, user, project or given
    path: Path | None
    state: Literal["loaded", "failed", "disabled", "replaced"]
    errors: tuple[str, ...] = ()  # of its load, and the latest since


class Extension:
    def __init__(self, source: Source, *, trusted: bool, snapshot: Snapshot | None = None) -> None:
        self.id = source.id
        self.source = source
        self.trusted = trusted
        self.importer = Importer(source, snapshot)
        self.alive = True
        self.in_setup = False
        self.errors: list[str] = []
        self.unapplied: list[str] = []  # decorators that were made and never given a function
        self.handlers: dict[str, list[Function]] = {}
        self.policies: list[Function] = []
        self.redactors: list[Callable[[str], str]] = []
        self.tools: dict[str, Tool] = {}
        self.tool_metadata: dict[str, tuple[Risk | None, tuple[str, ...]]] = {}
        self.commands: dict[str, Command] = {}
        self.shortcuts: dict[str, Command] = {}
        self.renderers: dict[str, Function] = {}
        self.providers: list[str] = []
        self.states: dict[str, SessionState[Any]] = {}
        self.descriptors: dict[str, Descriptor] = {}
        self.channels: dict[str, list[Function]] = {}
        self.statuses: dict[str, str] = {}
        self.published: dict[str, Any] = {}
        self.widgets: dict[str, Any] = {}
        self.tasks: dict[asyncio.Task[Any], bool] = {}  # whether each ends with the session
        self.on_unload: set[Callable[[], object]] = set()

    def check(self) -> None:
        if not self.alive:
            raise StaleContextError(f"{self.id} has been reloaded or unloaded since; use the `pi` of its latest setup")

    def locate(self, error: BaseException, *, quote: bool = True) -> str:
        """`file:line: cause`, for the innermost line that is the extension's own. Without `quote`, only its kind."""
        while isinstance(error, ExceptionGroup):  # a TaskGroup's, which says nothing itself
            error = error.exceptions[0]
        words = f"{type(error).__name__}: {error if quote else ''}".removesuffix(": ")
        cause = str(error) if isinstance(error, LullError if quote else ReentrancyError) else words
        shown = error.__cause__ if isinstance(error, Exited) and error.__cause__ else error
        places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(shown.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename:
            places, cause = [*places, (error.filename, error.lineno or 1)], f"{type(error).__name__}: {error.msg}"
        code = getattr(self.source.setup, "__code__", None)
        root = self.importer.root or (Path(code.co_filename) if code else None)
        own = [(Path(file), line) for file, line in places if root and Path(file).is_relative_to(root)]
        cause = " ".join(cause.split())
        if root is None:
            return cause
        return f"{own[-1][0].relative_to(root.parent)}:{own[-1][1]}: {cause}" if own else f"{root.name}: {cause}"


class Exited(LullError):
    """Stands in for `SystemExit` and its kin, which asyncio would let end the process."""
