"""Puts Textual's errors about a screen's CSS into one line, with their place."""

from textual.css.stylesheet import StylesheetParseError
from textual.css.tokenizer import TokenError


def readable(error: Exception) -> Exception:
    """Return an error whose message gives the line of the CSS. Other errors are returned as they are."""
    if isinstance(error, TokenError):
        return _at_line(error.code, error.start[0])
    if isinstance(error, StylesheetParseError):
        for rule in error.errors.rules:
            for token, _ in rule.errors:
                return _at_line(token.code, token.start[0])
    return error


def _at_line(css: str, number: int) -> ValueError:
    line = "".join(css.splitlines()[number - 1 : number]).strip()
    return ValueError(f"the screen's CSS has an error in its line {number}: {line}")
