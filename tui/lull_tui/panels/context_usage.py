"""Shows what fills the model's window, and the request that it was last sent."""

import json
from collections.abc import Iterator, Sequence

from lull_runtime.messages import Image, Message, Thinking, ToolCall, ToolResultMessage
from lull_runtime.models import Request
from lull_runtime.storage.history import estimate
from lull_runtime.storage.totals import Totals
from lull_runtime.system import units as figures
from lull_runtime.system.safe_text import reveal
from lull_tui.widgets.rows import GUTTER, Row, Span, fit

# Each part has its own pattern as well as its own colour.
_PARTS = {
    "System prompt": ("█", "keyword"),
    "Tool definitions": ("▚", "type"),
    "Prompts and notes": ("▓", "accent"),
    "Replies": ("▒", "success"),
    "Tool results": ("░", "warning"),
    "Free": ("·", "muted"),
}


def shares(system: int, tools: int, messages: Sequence[Message], used: int, window: int) -> list[int]:
    """Tokens for each part: estimates, scaled so that they add up to what was counted."""
    by_role = dict.fromkeys(("user", "assistant", "toolResult"), 0)
    for message in messages:
        by_role[message.role] += estimate(message)
    parts = [system, tools, *by_role.values()]
    return [*(round(part * used / (sum(parts) or 1)) for part in parts), max(window - used, 0)]


def window_rows(sizes: Sequence[int], totals: Totals, width: int) -> list[Row]:
    room, whole = min(width - 4, 100), sum(sizes) or 1
    cells = [max(round(size * room / whole), min(size, 1)) for size in sizes]
    cells[cells.index(max(cells))] += room - sum(cells)
    bar: list[Span] = [(mark * count, style) for (mark, style), count in zip(_PARTS.values(), cells, strict=True)]
    rows: list[Row] = [[], [GUTTER, *bar], []]
    for (name, (mark, style)), size in zip(_PARTS.items(), sizes, strict=True):
        rows.append([GUTTER, (mark * 2, style), (f" {name:<18}{size:>10,}", ""), (f"{size / whole:>8.1%}", "muted")])
    sent = totals.input + totals.cache_read + totals.cache_write
    hits = f"{totals.cache_read / sent:.0%} of input read from the cache" if sent else "no tokens counted yet"
    counts = f"{figures.tokens(sent)} in, {figures.tokens(totals.output)} out"
    for name, value in (
        ("", ""),
        (
            "Session",
            f"{figures.counted(totals.requests, 'request')} · {counts} · {figures.cost(totals.cost, totals.unpriced)}",
        ),
        ("Cache", hits),
    ):
        rows.append(fit([GUTTER, (f"{name:<9}", "muted"), (value, "")], width))
    return rows


def request_sections(request: Request) -> Iterator[tuple[str, str]]:
    """A heading and a text for each part, with nothing hidden."""
    for part in request.system:
        yield "system", reveal(part)
    for tool in request.tools:
        yield f"tool {tool.name}", reveal(f"{tool.description}\n{json.dumps(tool.schema, ensure_ascii=False)}")
    for message in request.messages:
        role = f"result of {message.name}" if isinstance(message, ToolResultMessage) else message.role
        for block in message.blocks:
            if isinstance(block, ToolCall):
                yield f"{role} calls {block.name}", reveal(json.dumps(block.arguments, ensure_ascii=False))
            elif isinstance(block, Image):
                yield role, f"({block.mime_type}, {len(block.data) * 3 // 4:,} bytes)"
            else:
                yield f"{role} thinks" if isinstance(block, Thinking) else role, reveal(block.text)
