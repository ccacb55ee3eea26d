"""Syntax highlighting by Pygments, which loads on first use."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from lull_tui.transcript.layout import StyledText, plain_text

if TYPE_CHECKING:
    from pygments.lexer import Lexer

_MAX_LINE_CHARS = 500  # some lexers take quadratic time on a line
# The first prefix that fits a token's type gives the theme's style.
_TOKEN_STYLES = (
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


def highlight(code: str, language: str, base_style: str) -> list[StyledText]:
    """Return code with its styles. Code that cannot be highlighted comes back whole, in `base_style`."""
    unstyled = [(code, base_style)]
    if not language:
        return unstyled
    lexer = find_lexer(language.lower())
    if lexer is None or max(map(len, code.split("\n"))) > _MAX_LINE_CHARS:
        return unstyled

    source = code + "\n"  # lexers expect it
    try:
        tokens = list(lexer.get_tokens_unprocessed(source))
    except Exception:  # one of hundreds of lexers, on text that may not be its language
        return unstyled

    spans: list[StyledText] = []
    for _, token_type, text in tokens:
        style = _token_style(token_type) or base_style
        if spans:
            last_text, last_style = spans[-1]
            if style == last_style or text.isspace():
                spans[-1] = (last_text + text, last_style)
                continue
        if text:
            spans.append((text, style))
    if plain_text(spans) != source:  # a few lexers drop or rewrite what they cannot read
        return unstyled

    last_text, last_style = spans[-1]
    spans[-1] = (last_text.removesuffix("\n"), last_style)
    return spans


@lru_cache(64)
def find_lexer(language: str) -> "Lexer | None":
    """Return the lexer for a language's name or file extension, if Pygments has one."""
    from pygments.lexers import get_all_lexers, get_lexer_by_name

    # Asking Pygments for an unknown name would make it search every installed package for plugins.
    known = list(get_all_lexers(plugins=False))
    for _, aliases, _, _ in known:
        if language in aliases:
            return get_lexer_by_name(language)
    for _, aliases, file_patterns, _ in known:
        if aliases and f"*.{language}" in file_patterns:
            return get_lexer_by_name(aliases[0])
    return None


@cache
def _token_style(token_type: tuple[str, ...]) -> str:
    name = ".".join(token_type)
    for prefix, style in _TOKEN_STYLES:
        if name.startswith(prefix):
            return style
    return ""
