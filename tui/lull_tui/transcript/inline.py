"""Styles text within a block: inline Markdown by markdown-it, code by Pygments. Both load on first use."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from lull_runtime.system.safe_text import clean
from lull_tui.transcript.rows import Span

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from pygments.lexer import Lexer

_MARKUP = re.compile(r"[*`\[<\\&~]|(?<![^\W_])_")
_URL = re.compile(r"(https?://[!#-;=?-~]*[A-Za-z0-9/=_#-])")
_SAFE_LINK = re.compile(r"(https?://|mailto:)[!-~]+", re.IGNORECASE)
_EMPHASIS = {"strong": "bold", "em": "italic", "s": "strike"}
_LONGEST_LEXED_LINE = 500  # some lexers take quadratic time on a line
_TOKENS = (
    ("Comment.Preproc", "keyword"),
    ("Comment", "comment"),
    ("Keyword.Type", "type"),
    ("Keyword.Constant", "number"),
    ("Keyword", "keyword"),
    ("Operator.Word", "keyword"),
    ("Operator", "operator"),
    ("Literal.String", "string"),
    ("Literal.Number", "number"),
    ("Name.Function", "function"),
    ("Name.Decorator", "function"),
    ("Name.Tag", "function"),
    ("Name.Class", "type"),
    ("Name.Builtin", "type"),
    ("Name.Exception", "type"),
    ("Name.Attribute", "type"),
    ("Generic.Inserted", "success"),
    ("Generic.Deleted", "error"),
    ("Generic.Heading", "heading"),
    ("Generic.Subheading", "accent"),
    ("Generic.Prompt", "muted"),
)


def warm_up() -> None:
    """Load what the first reply is likely to need. Blocks."""
    _parser()
    _lexer("text")


def inline_spans(source: str, base: str) -> list[Span]:
    source = clean(source)
    if not _MARKUP.search(source):
        return _with_urls(source, base)
    spans: list[Span] = []
    styles = [base]
    target, label_start = "", 0
    for token in _parser().parseInline(source)[0].children or ():
        style = " ".join(styles)
        if token.type == "link_open":
            target, label_start = str(token.attrs["href"]), len(spans)
            styles.append(_link(target))
        elif token.nesting > 0:
            styles.append(_EMPHASIS[token.tag])
        elif token.nesting < 0:
            styles.pop()
            # The address is always shown: a label alone could pass for any other.
            label = "".join(text for text, _ in spans[label_start:]) if token.type == "link_close" else target
            if target and target not in (label, f"mailto:{label}"):
                spans.append((f" ({target})", "muted"))
            target = "" if token.type == "link_close" else target
        elif token.type == "image":
            spans.append((clean(f"[image: {token.content}] ({token.attrs['src']})"), "muted"))
        elif token.type == "code_inline":
            spans.append((token.content, f"{style} code"))
        elif token.type in ("softbreak", "hardbreak"):
            spans.append(("\n", style))
        else:  # cleaned again, since an entity can spell a control character
            spans += [(clean(token.content), style)] if target else _with_urls(clean(token.content), style)
    return spans


def _link(target: str) -> str:
    return f"link href={target}" if _SAFE_LINK.fullmatch(target) else "link"


def _with_urls(text: str, style: str) -> list[Span]:
    if "://" not in text:
        return [(text, style)]
    return [(part, f"{style} {_link(part)}" if n % 2 else style) for n, part in enumerate(_URL.split(text))]


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("strikethrough")


def code_spans(code: str, language: str, base: str) -> list[Span]:
    lexer = _lexer(language.lower()) if language else None
    if lexer is None or max(map(len, code.split("\n"))) > _LONGEST_LEXED_LINE:
        return [(code, base)]
    spans: list[Span] = []
    try:
        tokens = list(lexer.get_tokens_unprocessed(code + "\n"))
    except Exception:  # one of hundreds of lexers, on text that may not be its language
        return [(code, base)]
    for _, token, text in tokens:
        style = _token_style(token) or base
        if spans and (spans[-1][1] == style or text.isspace()):
            spans[-1] = spans[-1][0] + text, spans[-1][1]
        elif text:
            spans.append((text, style))
    if "".join(text for text, _ in spans) != code + "\n":  # a few lexers drop or rewrite what they cannot read
        return [(code, base)]
    return [*spans[:-1], (spans[-1][0][:-1], spans[-1][1])]


@cache
def _token_style(token: tuple[str, ...]) -> str:
    name = ".".join(token)
    return next((style for prefix, style in _TOKENS if name.startswith(prefix)), "")


@lru_cache(64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_all_lexers, get_lexer_by_name

    # Asking Pygments for an unknown name would make it search every installed package for plugins.
    known = [(aliases, patterns) for _, aliases, patterns, _ in get_all_lexers(plugins=False) if aliases]
    names = [language for aliases, _ in known if language in aliases]
    names += [aliases[0] for aliases, patterns in known if f"*.{language}" in patterns]
    return get_lexer_by_name(names[0]) if names else None
