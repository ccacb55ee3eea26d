"""What the command line hands to the app, and the special results that it can get back."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple

from lull_runtime.immutable import immutable
from lull_runtime.system.paths import Paths

if TYPE_CHECKING:
    from lull_extensions.session import Session
    from lull_extensions.ui import Dialogs
    from lull_tui.detach.launcher import Lender

DEMO: Final = -1
"""Returned in place of an exit status when the user chose the demo."""


class Move(NamedTuple):
    """Returned in place of an exit status when the app is to start again in another folder."""

    folder: Path
    session: Path | None = None  # the stored session to open there; else a new one


@immutable
class LaunchOptions:
    """How the app gets its session, and what it does first."""

    connect: "Callable[[Dialogs], Awaitable[Session]]"
    """Creates the session, not yet started. It is called after the first paint."""
    paths: Paths
    cwd: Path
    theme: str | None = None
    """The theme named on the command line, which overrides the settings."""
    pick_session: bool = False
    """Whether to open the list of sessions at the start."""
    first_input: "Callable[[Session], Awaitable[None]] | None" = None
    """Submits the prompt that came with the command line."""
    notices: Sequence[str] = ()
    """Warnings from the command line, to show at the start."""
    lender: "Lender | None" = None
    """The launcher. Without one, the session cannot detach."""
    version: str = ""
    """Of Lull, for the clients that attach."""
    start_detached: bool = False
    """Whether to start without a terminal, and let the launcher go."""
    pick_running: bool = False
    """Whether only to list the running sessions, and hand the terminal to the chosen one."""
