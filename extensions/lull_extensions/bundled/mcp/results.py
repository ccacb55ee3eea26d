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

MOST_IMAGES = 10


def convert(result: CallToolResult, scrub: Callable[[str], str]) -> ToolResult:
    images: list[Image] = []
    texts = [_text(block, images) for block in result.content]
    if (data := result.structured_content) is not None and not _is_repeated(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(filter(None, texts))
    if result.is_error:
        text = scrub(text) or "The tool failed without saying why."
    return ToolResult(text, result.is_error, tuple(images))


def _text(block: ContentBlock, images: list[Image]) -> str:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ImageContent):
        return _image(block.data, images)
    if isinstance(block, ResourceLink):
        return f"[Link to {block.name}: {block.uri}]" + (f" {block.description}" if block.description else "")
    if not isinstance(block, EmbeddedResource):
        return f"[Left out: {block.type} ({block.mime_type})]"
    resource = block.resource
    if isinstance(resource, TextResourceContents):
        return f"[{resource.uri}]\n{resource.text}"
    if (resource.mime_type or "").startswith("image/"):
        return _image(resource.blob, images)
    return f"[Left out: {resource.uri} ({resource.mime_type or 'binary data'})]"


def _image(data: str, images: list[Image]) -> str:
    try:
        if len(images) >= MOST_IMAGES:
            raise LullError(f"a result can hold {MOST_IMAGES}")
        images.append(load_image(base64.b64decode(data)))
    except (LullError, ValueError) as error:
        return f"[An image was left out: {error}]"
    return f"[Image {len(images)}]"


def _is_repeated(data: object, texts: list[str]) -> bool:
    """Most servers send structured content as text too, and a lone value or a list wrapped as "result"."""

    def parsed(text: str) -> object:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    values = [parsed(text) for text in texts]
    inner = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    return bool(texts) and (data in values or inner in (*values, *texts, values, texts))
