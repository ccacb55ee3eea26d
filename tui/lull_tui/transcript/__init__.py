"""The conversation on screen: one widget that draws only what is visible."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lull_tui.transcript.diffs import diff_text
    from lull_tui.transcript.palette import textual_theme
    from lull_tui.transcript.widget import Transcript

__all__ = ["Transcript", "diff_text", "textual_theme"]

# The first paint needs the palette and nothing else from here.
_HOMES = {"Transcript": "widget", "diff_text": "diffs", "textual_theme": "palette"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
