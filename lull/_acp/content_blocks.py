"""Builds the protocol's content blocks, for messages and for tool calls."""

from lull_runtime.messages import Image, Json, Text
from lull_runtime.system.safe_text import code_block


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
    """Keep text from being interpreted: clients draw all text as Markdown."""
    return code_block(text.rstrip())
