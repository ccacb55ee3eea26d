"""Builds the protocol's content blocks, for messages and for tool calls."""

import re

from lull_runtime.messages import Image, Json, Text


def message_content(content: str | Text | Image) -> Json:
    """A text or an image as the content of a message."""
    if isinstance(content, Image):
        return {"type": "image", "data": content.data, "mimeType": content.mime_type}
    if isinstance(content, Text):
        return {"type": "text", "text": content.text}
    return {"type": "text", "text": content}


def call_content(content: str | Image) -> Json:
    """A text or an image as one item of a tool call's content."""
    return {"type": "content", "content": message_content(content)}


def fenced(text: str) -> str:
    """Put text into a Markdown code block that it cannot close. Clients draw all text as Markdown."""
    longest_run = max((len(run) for run in re.findall("``+", text)), default=2)
    fence = "`" * (longest_run + 1)
    return f"{fence}\n{text.rstrip()}\n{fence}"
