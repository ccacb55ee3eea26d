"""Draws Markdown outside the transcript, such as on a card or in a dialog, just as the transcript would."""

from functools import lru_cache

from lull_tui.widgets.rows import Row


@lru_cache(8)
def markdown_rows(text: str, width: int) -> list[Row]:
    """Return Markdown as rows, inside the margins. The list is cached, so do not change it."""
    from lull_tui.transcript.markdown import MarkdownDocument  # not needed for the first paint

    rows: list[Row] = []
    for block in MarkdownDocument(text).finish().blocks():
        for row in block.rows(max(width - 2, 4)):
            rows.append([(fragment.text, fragment.style) for fragment in row.fragments])
    return rows
