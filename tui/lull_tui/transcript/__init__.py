"""The conversation on screen: one widget that draws only what is visible."""

from lull_tui.transcript.diffs import diff_text
from lull_tui.transcript.palette import textual_theme
from lull_tui.transcript.widget import Transcript

__all__ = ["Transcript", "diff_text", "textual_theme"]
