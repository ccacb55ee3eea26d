"""Styles inline Markdown (emphasis, code, links) with markdown-it, which loads on first use."""

import re
from functools import cache
from typing import TYPE_CHECKING

from lull_runtime.system.safe_text import clean
from lull_tui.transcript.highlighting import find_lexer
from lull_tui.transcript.layout import StyledText, plain_text

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_MARKUP = re.compile(r"[*`\[<\\&~]|(?<![^\W_])_")  # text without any of these needs no parser
_URL = re.compile(r"(https?://[!#-;=?-~]*[A-Za-z0-9/=_#-])")
_SAFE_LINK = re.compile(r"(https?://|mailto:)[!-~]+", re.IGNORECASE)
_FENCE_LANGUAGE = re.compile(r"```([\w+#-]+)")
_BLOCKS_ON_A_SCREEN = 4
_EMPHASIS_STYLES = {"strong": "bold", "em": "italic", "s": "strike"}


def warm_up(coming: str = "") -> None:
    """Load the Markdown parser, the highlighter, and the lexers for the last code blocks in `coming`. Blocks."""
    _parser()
    for language in ["text", *_FENCE_LANGUAGE.findall(coming)[-_BLOCKS_ON_A_SCREEN:]]:
        find_lexer(language.lower())


def inline_spans(source: str, base_style: str) -> list[StyledText]:
    """Return one paragraph of Markdown as styled text, made safe to draw."""
    source = clean(source)
    if not _MARKUP.search(source):
        return _link_urls(source, base_style)

    spans: list[StyledText] = []
    styles = [base_style]
    address = ""  # of the link that is open
    label_start = 0
    for token in _parser().parseInline(source)[0].children or ():
        style = " ".join(styles)
        if token.type == "link_open":
            address = str(token.attrs["href"])
            label_start = len(spans)
            styles.append(_link_style(address))
        elif token.type == "link_close":
            styles.pop()
            # The address is always shown: a label alone could pass for any other.
            label = plain_text(spans[label_start:])
            if address and address not in (label, f"mailto:{label}"):
                spans.append((f" ({address})", "muted"))
            address = ""
        elif token.nesting > 0:
            styles.append(_EMPHASIS_STYLES[token.tag])
        elif token.nesting < 0:
            styles.pop()
        elif token.type == "image":
            spans.append((clean(f"[image: {token.content}] ({token.attrs['src']})"), "muted"))
        elif token.type == "code_inline":
            spans.append((token.content, f"{style} code"))
        elif token.type in ("softbreak", "hardbreak"):
            spans.append(("\n", style))
        else:
            text = clean(token.content)  # again, since an entity can spell a control character
            if address:
                spans.append((text, style))
            else:
                spans += _link_urls(text, style)
    return spans


def _link_style(address: str) -> str:
    """Return the style of a link. Only web and mail addresses are made clickable."""
    if _SAFE_LINK.fullmatch(address):
        return f"link href={address}"
    return "link"


def _link_urls(text: str, style: str) -> list[StyledText]:
    """Style the bare web addresses in plain text as links."""
    if "://" not in text:
        return [(text, style)]
    spans = []
    for index, part in enumerate(_URL.split(text)):
        is_url = index % 2 == 1
        if is_url:
            spans.append((part, f"{style} {_link_style(part)}"))
        else:
            spans.append((part, style))
    return spans


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
