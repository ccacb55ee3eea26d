"""Turns a web page into Markdown, and a long text into parts."""

from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_PART_CHARS = 12_000


def as_markdown(html: bytes, encoding: str | None, address: str) -> str:
    """Return the page without scripts and styles, and with links that `web_fetch` can follow."""
    page = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    for element in page.select('script, style, svg, template, img[src^="data:"]'):
        element.extract()
    if page.title:
        page.title.name = "p"  # or it would run into the first words of the body
    for link in page.select('a[href]:not([href^="#"])'):
        with suppress(ValueError):
            link["href"] = urljoin(address, str(link["href"]))
    try:
        return str(MarkdownConverter(heading_style="ATX", escape_underscores=False).convert_soup(page)).strip()
    except RecursionError:  # elements that are never closed nest very deeply
        return page.get_text("\n", strip=True)


def in_parts(text: str) -> list[str]:
    """Cut the text into parts that a tool result holds, between lines where it can."""
    parts = []
    start = 0
    while len(text) - start > _PART_CHARS:
        limit = start + _PART_CHARS
        end = text.rfind("\n", start + _PART_CHARS // 2, limit) + 1 or limit
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]
