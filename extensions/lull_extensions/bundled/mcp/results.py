"""Turns a tool's result, a resource or a prompt into text and images for the model."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress

from mcp_types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    GetPromptResult,
    ImageContent,
    ReadResourceResult,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from lull import Image, LullError, ToolResult, load_image

MAX_IMAGES = 10


def to_tool_result(result: CallToolResult, hide_secrets: Callable[[str], str]) -> ToolResult:
    """Convert a server's result. Secrets are hidden in an error, and a successful result is passed on as it is."""
    images: list[Image] = []
    texts = [_block_text(block, images) for block in result.content]
    structured = result.structured_content
    if structured is not None and not any(texts):  # beside content, it only repeats that
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(part for part in texts if part)
    if result.is_error:
        text = hide_secrets(text) or "The tool failed without saying why."
    return ToolResult(text, result.is_error, tuple(images))


def from_resource(result: ReadResourceResult) -> ToolResult:
    """Convert a resource. Each of its parts is headed by its URI, unless the only one is text."""
    images: list[Image] = []
    parts = result.contents
    if len(parts) == 1 and isinstance(parts[0], TextResourceContents):
        return ToolResult(parts[0].text)
    texts = [_block_text(EmbeddedResource(resource=part), images) for part in parts]
    return ToolResult("\n".join(texts), images=tuple(images))


def from_prompt(result: GetPromptResult) -> ToolResult:
    """Join a prompt's messages into one. Their roles are named if some are not the user's."""
    images: list[Image] = []
    is_dialogue = any(message.role != "user" for message in result.messages)
    texts = []
    for message in result.messages:
        text = _block_text(message.content, images)
        texts.append(f"{message.role}: {text}" if is_dialogue else text)
    return ToolResult("\n\n".join(texts), images=tuple(images))


def _block_text(block: ContentBlock, images: list[Image]) -> str:
    """The text that stands for a block. An image is added to `images`."""
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ImageContent):
        return _add_image(block.data, images)
    if isinstance(block, ResourceLink):
        link = f"[Link to {block.name}: {block.uri}]"
        if block.description:
            link += f" {block.description}"
        return link
    if not isinstance(block, EmbeddedResource):
        return f"[Left out: {block.type} ({block.mime_type})]"
    resource = block.resource
    if isinstance(resource, TextResourceContents):
        return f"[{resource.uri}]\n{resource.text}"
    mime_type = resource.mime_type or "binary data"
    if mime_type.startswith("image/"):
        return _add_image(resource.blob, images)
    if mime_type.startswith("text/") or mime_type.endswith(("json", "xml")):
        with suppress(ValueError):
            return f"[{resource.uri}]\n{base64.b64decode(resource.blob).decode()}"
    return f"[Left out: {resource.uri} ({mime_type})]"


def _add_image(encoded: str, images: list[Image]) -> str:
    """Add the image if it can be used. Returns the note that takes its place in the text."""
    if len(images) >= MAX_IMAGES:
        return f"[An image was left out: a result can hold {MAX_IMAGES}]"
    try:
        images.append(load_image(base64.b64decode(encoded)))
    except (LullError, ValueError) as error:
        return f"[An image was left out: {error}]"
    return f"[Image {len(images)}]"
