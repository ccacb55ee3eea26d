"""Turns the result of an MCP tool into text and images for the model."""

import base64
import json
from collections.abc import Callable

from mcp_types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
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
    if structured is not None and not _is_repeated(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(part for part in texts if part)
    if result.is_error:
        text = hide_secrets(text) or "The tool failed without saying why."
    return ToolResult(text, result.is_error, tuple(images))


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


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Whether the texts hold the structured content already, as most servers' do."""
    if not texts:
        return False
    values = [_parse_if_json(text) for text in texts]
    if structured in values:
        return True
    # Servers wrap a lone value or a list as {"result": ...}, and send each item of a list as a text of its own.
    if isinstance(structured, dict) and list(structured) == ["result"]:
        structured = structured["result"]
    is_one_text = structured in values or structured in texts
    is_all_texts = structured in (values, texts)
    return is_one_text or is_all_texts


def _parse_if_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
