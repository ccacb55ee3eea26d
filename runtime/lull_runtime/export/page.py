"""The HTML export: one page with no script and nothing to fetch, in which all text stays text."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from lull_runtime.export.outline import CodePassage, Heading, Part, Passage, Section, outline
from lull_runtime.messages import Image
from lull_runtime.storage.entries import Entry
from lull_runtime.system.safe_text import clean

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token
    from pygments.lexer import Lexer

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LONGEST_LEXED_LINE = 500  # some lexers take quadratic time on a line


def to_html(entries: Iterable[Entry], title: str) -> Iterator[str]:
    """Yield the entries as one HTML page that needs no other file."""
    css = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(css.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none'; form-action 'none'"
    head = [
        '<!doctype html>\n<html>\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta http-equiv="x-dns-prefetch-control" content="off">',
        '<meta name="referrer" content="no-referrer">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title>\n<style>{css}</style>\n</head>",
        f'<body>\n<h1 class="title">{_text(title)}</h1>',
    ]
    yield "\n".join(head)
    for part in outline(entries):
        yield f"\n{_write(part)}"
    yield "\n</body>\n</html>\n"


def _write(part: Part) -> str:
    match part:
        case Heading():
            return f'<h2 class="speaker">{_text(part.text)}</h2>'
        case Passage(kind="markdown"):
            return f'<div class="markdown">{_markdown(part.text)}</div>'
        case Passage():
            return f'<div class="{part.kind}">{_text(part.text)}</div>'
        case CodePassage():
            return f"<pre><code>{_highlight(clean(part.text), part.language)}</code></pre>"
        case Section():
            return _section(part)
        case _:
            return _image(part)


def _section(section: Section) -> str:
    """A section starts closed, unless it shows a change to a file."""
    status_class = "failed" if section.failed else "status"
    status = f'<span class="{status_class}">{_text(section.status)}</span>'
    summary = f"<summary><b>{_text(section.label)}</b> {_text(section.subject)} {status}</summary>"
    body = "".join(_write(part) for part in section.parts)
    has_diff = any(isinstance(part, CodePassage) and part.language == "diff" for part in section.parts)
    opening = "<details open>" if has_diff else "<details>"
    return f"{opening}{summary}{body}</details>"


def _text(text: str) -> str:
    return html.escape(clean(text))


def _image(image: Image) -> str:
    if image.mime_type in _IMAGE_TYPES and re.fullmatch(r"[A-Za-z0-9+/=\s]+", image.data, re.ASCII):
        return f'<img alt="attached image" src="data:{image.mime_type};base64,{image.data}">'
    return f'<div class="notice">An image of type {_text(image.mime_type)} is left out.</div>'


def _markdown(text: str) -> str:
    parser = _parser()
    tokens = parser.parse(clean(text))
    for token in tokens:
        style = token.attrs.pop("style", None)
        if style:  # a column's alignment; the page's policy forbids inline styles
            token.attrs["class"] = str(style).removeprefix("text-align:")
    # An entity can spell a character that `clean` had no chance to see.
    return clean(parser.renderer.render(tokens, parser.options, {}))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class SafeLinkParser(MarkdownIt):
        """A parser that makes links only of web and mail addresses."""

        def validateLink(self, url: str) -> bool:
            """Whether the address may become a link. This is markdown-it's own hook for that."""
            return bool(_SAFE_LINK.match(url))

    def image_as_text(_: object, tokens: Sequence["Token"], index: int, *__: object) -> str:
        return _text(f"[image: {tokens[index].content}] ({tokens[index].attrs['src']})")

    options = {
        "html": False,
        "breaks": True,
        "highlight": lambda code, language, _: _highlight(code, language),
        "maxNesting": 100,  # past this limit markdown-it drops text
    }
    parser = SafeLinkParser("commonmark", options)
    parser.enable(["table", "strikethrough"])
    parser.disable("reference")  # a link definition that nothing uses would vanish
    parser.add_render_rule("image", image_as_text)
    return parser


def _highlight(code: str, language: str) -> str:
    lexer = _lexer(language.lower()) if language else None
    if lexer is None or any(len(line) > _LONGEST_LEXED_LINE for line in code.split("\n")):
        return html.escape(code)
    from pygments import highlight
    from pygments.formatters import HtmlFormatter

    return highlight(code, lexer, HtmlFormatter(nowrap=True))


@lru_cache(64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None
