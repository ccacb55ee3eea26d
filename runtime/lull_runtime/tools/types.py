"""What a tool is, what it is given and what it returns."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal

from lull_runtime import limits
from lull_runtime.errors import ToolError as ToolError
from lull_runtime.events import FileFilter, PreviewKind
from lull_runtime.immutable import immutable
from lull_runtime.messages import Image, Json
from lull_runtime.system.command_runner import CommandRunner
from lull_runtime.system.long_output import fits, shorten
from lull_runtime.tools.seen import Seen
from lull_runtime.tools.subjects import Subject, call_subject

Risk = Literal["low", "medium", "high"]
# Returns the paths of all the files that a call with these arguments may write, or None if it cannot tell.
Writes = Callable[[Json], Sequence[str] | None]


@immutable
class ToolResult:
    """What a tool call gives back."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    # Plain JSON for front ends, never sent to the model. They draw "diff" (a unified diff), "summary" (a few words),
    # "shown" (in place of a text that is worded for the model) and "label" (for a tool that may be gone by then).
    # Under a diff they show the text less "routine", that start of it which says no more than the diff does.
    # With "show_end", a preview has the last lines of the text.
    details: Json | None = None
    terminate: bool = False  # end the run once this step's results are stored


class Workspace:
    """What the tools of one session share."""

    def __init__(
        self, cwd: Path, output_dir: Path, redact: Callable[[str], str], runner: CommandRunner | None = None
    ) -> None:
        self.cwd = cwd
        self.output_dir = output_dir  # for output that is too long for the model; made when first needed
        self.redact = redact  # every text passes it before it is written to `output_dir`; it never raises
        self.runner = runner or CommandRunner(cwd, output_dir, redact)
        self.seen: dict[Path, Seen] = {}  # the state in which the model last saw each file
        self.result_bytes = limits.TOOL_OUTPUT_BYTES  # of one result; less while the model's window is small
        self.was_cut_for_window = False  # whether that has cost a result some text

    def bound(self, text: str) -> str:
        """Return `text` if it is within a result's limits, else its start and the name of a file with all of it."""
        if self.result_bytes < limits.TOOL_OUTPUT_BYTES and not fits(text, self.result_bytes):
            self.was_cut_for_window = True
        return shorten(text, self.output_dir, self.redact, self.result_bytes)


@immutable
class ToolUse:
    """What a running tool gets beside its arguments."""

    call_id: str
    workspace: Workspace
    progress: Callable[[str], None]  # appends to the call's live output; call it on the event loop
    is_the_models: bool = True  # or else an extension's, which takes a result to mean that the work is over
    file_filters: tuple[FileFilter, ...] = ()  # from the policies

    def why_withheld(self, path: Path) -> str | None:
        """Why the result must show nothing of a file that the tool has come across; `None` if it may."""
        for file_filter in self.file_filters:
            why = file_filter(path)
            if why:
                return str(why)
        return None


@immutable
class Tool:
    """Something that the model can call: its description, its code, and how front ends show it."""

    name: str
    description: str
    schema: Json
    run: Callable[[Json, ToolUse], Awaitable[ToolResult]]  # an abort cancels it
    # Returns the arguments in the exact shape that `run` takes, or raises ToolError. Gates judge its result.
    prepare: Callable[[Json], Json] = dict
    # The exact diff or command of a call, for an approval. It changes nothing, and raises ToolError as `run` would.
    preview: Callable[[Json, Workspace], Awaitable[str]] | None = None
    preview_kind: PreviewKind = "diff"
    read_only: bool = False
    risk: Risk = "high"
    tags: tuple[str, ...] = ()
    extension: str | None = None
    from_user: bool = False  # it comes from an extension of the user's, and not from one that Lull bundles
    label: str = ""  # what front ends call the tool, if not its name
    subject: Subject | None = None  # says what a call is about; see `subjects.py`
    behind: str | None = None  # while the tool of this name is offered, this one can be called but is not described
    writes: Writes | None = None
    suits_model: Callable[[str], bool] | None = None  # given a model's id; None suits all
    stands_in_for: tuple[str, ...] = ()  # built-in tools; it is offered only while they are, and are not replaced

    @property
    def title(self) -> str:
        """The label, or the name if there is none."""
        return self.label or self.name

    def subject_of(self, args: Json) -> str:
        """Return what a call with these arguments is about, safe to show. It never raises."""
        return call_subject(self.name, args, self.subject)
