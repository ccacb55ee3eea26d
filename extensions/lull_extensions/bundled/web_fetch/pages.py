"""Turns a web page into Markdown: `python pages.py ADDRESS ENCODING < page.html`.

It is a program of its own because a large page takes seconds, and a thread could neither be stopped nor kept from
slowing the keys.
"""

import gc
import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter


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


if __name__ == "__main__":
    gc.disable()  # nothing becomes garbage before the end, and looking for it takes a fifth of the time
    address, encoding = sys.argv[1:]
    markdown = as_markdown(sys.stdin.buffer.read(), encoding or None, address)
    sys.stdout.buffer.write(markdown.encode(errors="replace"))
