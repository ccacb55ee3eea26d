"""The content of /context: what fills the model's window, and the request that it was last sent."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lull_runtime.messages import Image, Message, Thinking, ToolCall, ToolResultMessage
from lull_runtime.models import Request
from lull_runtime.storage.totals import Totals
from lull_runtime.system import units
from lull_runtime.system.safe_text import reveal
from lull_runtime.tokens import estimate
from lull_tui.widgets.rows import GUTTER, Row, dotted, fit

_MAX_BAR_WIDTH = 100


class _Part(NamedTuple):
    """One kind of content in the model's window, and how the bar draws it."""

    name: str
    pattern: str  # so that the bar can be read without colour
    style: str


_PARTS = (
    _Part("System prompt", "█", "keyword"),
    _Part("Tool definitions", "▚", "type"),
    _Part("Prompts and notes", "▓", "accent"),
    _Part("Replies", "▒", "success"),
    _Part("Tool results", "░", "warning"),
    _Part("Free", "·", "muted"),
)


def token_shares(system: int, tools: int, messages: Sequence[Message], used: int, window: int) -> list[int]:
    """Return the tokens of each part of the window. They are estimates, scaled to add up to the counted `used`."""
    by_role = {"user": 0, "assistant": 0, "toolResult": 0}
    for message in messages:
        by_role[message.role] += estimate(message)
    estimates = [system, tools, *by_role.values()]
    total = sum(estimates) or 1
    scaled = [round(tokens * used / total) for tokens in estimates]
    free = max(window - used, 0)
    return [*scaled, free]


def window_rows(sizes: Sequence[int], totals: Totals, width: int) -> list[Row]:
    """Draw the result of `token_shares` as a bar with its legend, and the session's totals below."""
    total = sum(sizes) or 1
    rows: list[Row] = [[], _bar(sizes, min(width - 4, _MAX_BAR_WIDTH)), []]
    for part, size in zip(_PARTS, sizes, strict=True):
        sample = (part.pattern * 2, part.style)
        rows.append([GUTTER, sample, (f" {part.name:<18}{size:>10,}", ""), (f"{size / total:>8.1%}", "muted")])

    sent = totals.input + totals.cache_read + totals.cache_write
    session = dotted(
        units.counted(totals.requests, "request"),
        f"{units.tokens(sent)} in, {units.tokens(totals.output)} out",
        units.cost(totals.cost, totals.unpriced),
    )
    cache = f"{totals.cache_read / sent:.0%} of input read from the cache" if sent else "no tokens counted yet"
    for name, value in (("", ""), ("Session", session), ("Cache", cache)):
        rows.append(fit([GUTTER, (f"{name:<9}", "muted"), (value, "")], width))
    return rows


def _bar(sizes: Sequence[int], width: int) -> Row:
    total = sum(sizes) or 1
    lengths = []
    for size in sizes:
        length = round(size * width / total)
        if size > 0:  # even the smallest part shows
            length = max(length, 1)
        lengths.append(length)
    longest = lengths.index(max(lengths))
    lengths[longest] += width - sum(lengths)  # what rounding left over
    spans = [(part.pattern * length, part.style) for part, length in zip(_PARTS, lengths, strict=True)]
    return [GUTTER, *spans]


def request_sections(request: Request) -> Iterator[tuple[str, str]]:
    """Yield a heading and a text for each part of a request. Escape sequences are spelled out, so nothing is hidden."""
    for part in request.system:
        yield "system", reveal(part)
    for tool in request.tools:
        schema = json.dumps(tool.schema, ensure_ascii=False)
        yield f"tool {tool.name}", reveal(f"{tool.description}\n{schema}")
    for message in request.messages:
        role = f"result of {message.name}" if isinstance(message, ToolResultMessage) else message.role
        for block in message.blocks:
            if isinstance(block, ToolCall):
                yield f"{role} calls {block.name}", reveal(json.dumps(block.arguments, ensure_ascii=False))
            elif isinstance(block, Image):
                decoded_bytes = len(block.data) * 3 // 4  # the data is base64
                yield role, f"({block.mime_type}, {units.size(decoded_bytes)})"
            elif isinstance(block, Thinking):
                yield f"{role} thinks", reveal(block.text)
            else:
                yield role, reveal(block.text)
