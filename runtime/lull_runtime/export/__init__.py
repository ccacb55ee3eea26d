"""Writes a branch of a session as Markdown, or as one self-contained HTML page.

Either comes in parts, so that a long session is never in memory whole.
"""

from lull_runtime.export.markdown import to_markdown
from lull_runtime.export.page import to_html

__all__ = ["FORMATS", "to_html", "to_markdown"]

FORMATS = {"md": to_markdown, "html": to_html}  # by the suffix of a file's name
