"""/context: what fills the model's window, and the last request in full."""

import asyncio
from functools import cache, partial

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.models import Request
from lull_runtime.system import units
from lull_runtime.system.safe_text import escape_name
from lull_runtime.tokens import estimate_text
from lull_tui.panels.context_usage import request_sections, token_shares, window_rows
from lull_tui.panels.pager import Pager
from lull_tui.view import View
from lull_tui.widgets.rows import GUTTER, Row, fit, wrapped

_FILE_KINDS = {"instructions": "Follows", "nested": "Nested", "skill": "Skill"}


async def show_context(view: View, session: Session, context: CommandContext) -> None:
    """Show each part's share of the window. Enter then shows the last request, or the next if none was sent."""
    next_request, last_request = await session.next_and_last_request()
    usage = session.context_usage()
    system_tokens = sum(estimate_text(text) for text in next_request.system)
    tool_tokens = sum(estimate_text(f"{tool.name}{tool.description}{tool.schema}") for tool in next_request.tools)
    messages = next_request.messages  # there may be too many to add up between two keys
    sizes = await asyncio.to_thread(token_shares, system_tokens, tool_tokens, messages, usage.tokens, usage.window)

    title = f"Context · {usage.tokens:,} of {units.tokens(usage.window)} tokens · {next_request.model.id}"
    enter_hint = "for what was last sent" if last_request else "for what would be sent"

    def rows(width: int) -> list[Row]:
        return [*window_rows(sizes, session.totals(), width), *_file_rows(session, width)]

    wants_request = await view.ask(Pager(title, rows, enter_hint))
    if not wants_request:
        return
    title = f"Last sent to {last_request.model.name}" if last_request else "The next request"
    request_rows = cache(partial(_request_rows, last_request or next_request))
    await asyncio.to_thread(request_rows, view.app.size.width)  # wrapping a full window would hold up the keys
    await view.ask(Pager(title, request_rows))


def _file_rows(session: Session, width: int) -> list[Row]:
    """List the instruction files and the skills that the model follows."""
    files = session.loaded_files()
    if not files:
        return []
    rows: list[Row] = [[]]
    for file in files:
        name = units.short_path(file.path, session.cwd)
        rows.append(fit([GUTTER, (f"{_FILE_KINDS[file.kind]:<9}", "muted"), (escape_name(name), "")], width))
    return rows


def _request_rows(request: Request, width: int) -> list[Row]:
    rows: list[Row] = []
    for heading, text in request_sections(request):
        if rows:
            rows.append([])
        rows.append([GUTTER, (heading, "accent bold")])
        rows += wrapped(text, width)
    return rows
