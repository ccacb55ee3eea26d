"""Downloads a page within limits, and hands it out in parts."""

import asyncio
import sys
from contextvars import ContextVar
from pathlib import Path

import httpx

from lull import Context, ToolError, ToolResult, format_size, run_program_async

_SECONDS = 30
_CONVERSION_SECONDS = 120
_CONVERTER = Path(__file__).with_name("pages.py")
_PART_CHARS = 12_000
_MAX_MB = 5
_MOST_REDIRECTS = 10
_HEADERS = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8", "User-Agent": "Lull"}
_TEXT_TYPES = ("text/", "json", "xml", "javascript", "yaml", "toml")
_redirects: ContextVar[int] = ContextVar("redirects", default=0)


class Fetcher:
    """Fetches pages, and keeps the last one for its later parts."""

    def __init__(self) -> None:
        self._last: dict[str, str] = {}

    async def fetch(self, address: str, part: int, ctx: Context) -> ToolResult:
        """Return one part of the page."""
        text = self._last.get(address) if part > 1 else None
        if text is None:
            page = await _download(_parsed(address), ctx)
            if isinstance(page, httpx.URL):
                return await _follow(page, part, ctx)
            text = page
            self._last = {address: text}
        parts = _in_parts(text or "(no text)")
        if not 1 <= part <= len(parts):
            raise ToolError(f"there is no part {part}; the page has {len(parts)}")
        summary = f"part {part} of {len(parts)}" if len(parts) > 1 else format_size(len(text.encode()))
        note = f"\n\n[This is {summary}. Continue with part={part + 1}.]" if part < len(parts) else ""
        return ToolResult(parts[part - 1] + note, details={"summary": summary, "shown": ""})


def _parsed(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address.strip())
    except (httpx.InvalidURL, UnicodeError) as error:
        raise ToolError(f"not a valid address: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError("the address must start with http:// or https:// and a host")
    return url


async def _follow(url: httpx.URL, part: int, ctx: Context) -> ToolResult:
    """A redirect is a call of its own, so that it is judged and asked about like the first."""
    if _redirects.get() >= _MOST_REDIRECTS:
        raise ToolError(f"more than {_MOST_REDIRECTS} redirects")
    _redirects.set(_redirects.get() + 1)
    result = await ctx.call_tool("web_fetch", {"url": str(url), "part": part})
    return ToolResult(f"[Redirected to {url}]\n{result.text}", result.is_error, details=result.details)


async def _download(url: httpx.URL, ctx: Context) -> str | httpx.URL:
    """Return the page's text, or where it redirects to."""
    data = bytearray()
    try:
        async with (
            asyncio.timeout(_SECONDS),
            httpx.AsyncClient(timeout=None, headers=_HEADERS) as client,
            client.stream("GET", url) as reply,
        ):
            if reply.next_request:
                return reply.next_request.url
            if not reply.is_success:
                raise ToolError(f"{url}: {reply.status_code} {reply.reason_phrase}")
            kind = reply.headers.get("content-type", "text/plain").lower()
            if not any(word in kind for word in _TEXT_TYPES):
                raise ToolError(f"{url}: {kind} is not text; download it with bash")
            async for block in reply.aiter_bytes():
                data += block
                if len(data) > _MAX_MB * 1024 * 1024:
                    raise ToolError(f"{url}: larger than {_MAX_MB} MB; download it with bash")
    except TimeoutError:
        raise ToolError(f"{url}: not fetched within {_SECONDS} s") from None
    except httpx.HTTPError as error:
        raise ToolError(f"{url}: could not be fetched: {error}") from error
    if "html" in kind:
        ctx.progress(f"Converting {format_size(len(data))} of HTML.")
        return await _as_markdown(bytes(data), reply.charset_encoding, url)
    return data.decode(reply.encoding or "utf-8", "replace")


async def _as_markdown(html: bytes, encoding: str | None, url: httpx.URL) -> str:
    command = [sys.executable, "-P", str(_CONVERTER), str(url), encoding or ""]
    converted = await run_program_async(command, input=html, timeout=_CONVERSION_SECONDS)
    if converted.timed_out:
        raise ToolError(f"{url}: not converted within {_CONVERSION_SECONDS} s; download it with bash")
    if not converted.ok:
        cause = converted.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {converted.status}"
        raise ToolError(f"{url}: could not be converted ({cause}); download it with bash")
    return converted.stdout.decode()


def _in_parts(text: str) -> list[str]:
    """Cut the text into parts that a tool result holds, between lines where it can."""
    parts = []
    start = 0
    while len(text) - start > _PART_CHARS:
        limit = start + _PART_CHARS
        end = text.rfind("\n", start + _PART_CHARS // 2, limit) + 1 or limit
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]
