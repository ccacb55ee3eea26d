"""Estimates how many tokens a text or a message takes, without a tokenizer."""

import json

from lull_runtime.messages import AnyMessage, Image, ToolCall
from lull_runtime.models import ToolSpec

BYTES_PER_TOKEN = 4
_MESSAGE_TOKENS = 4  # for its role and delimiters
_TOKENS_AROUND_A_TOOL = 10
_IMAGE_TOKENS = 1_600


def estimate(message: AnyMessage) -> int:
    """Roughly how many tokens a message takes. The figure is cached on the message."""
    cached: int | None = message.memo.get(estimate)
    if cached is not None:
        return cached
    tokens = _MESSAGE_TOKENS
    for block in message.blocks:
        if isinstance(block, Image):
            tokens += _IMAGE_TOKENS
        elif isinstance(block, ToolCall):
            tokens += estimate_text(json.dumps(block.arguments))
        else:
            tokens += estimate_text(block.text)
    message.memo[estimate] = tokens
    return tokens


def estimate_tool(tool: ToolSpec) -> int:
    """Roughly how many tokens of a request a tool's description takes."""
    return estimate_text(tool.description + json.dumps(tool.schema)) + _TOKENS_AROUND_A_TOOL


def estimate_text(text: str) -> int:
    """Roughly how many tokens a text takes."""
    if text.isascii():
        return len(text) // BYTES_PER_TOKEN
    return len(text.encode("utf-8", "replace")) // BYTES_PER_TOKEN
