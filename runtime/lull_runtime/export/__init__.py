"""Writes a branch of a session as Markdown, or as one self-contained HTML page."""

from lull_runtime.export.markdown import to_markdown
from lull_runtime.export.page import to_html

__all__ = ["to_html", "to_markdown"]
