"""Makes untrusted text safe to draw."""

import re

# A string sequence (a title, a link) counts only if it ends on its line, so a stray opener hides nothing.
_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]+[0-~]|[78=>DEMc\\])")
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Drop escape sequences; show other control characters, bidi overrides and lone surrogates as a mark.

    Tabs and line feeds stay, and every other line end becomes a line feed.
    """
    if not _UNSAFE.search(text):
        return text
    return _UNSAFE.sub(_mark, _SEQUENCE.sub("", text).replace("\r\n", "\n"))


def reveal(text: str) -> str:
    """Like `clean`, but escape sequences are spelled out: for a command or a diff, of which nothing may be hidden."""
    return _UNSAFE.sub(_mark, text.replace("\r\n", "\n").replace("\r", "␍"))


def _mark(match: re.Match[str]) -> str:
    character = match[0]
    if character in "\r\u2028\u2029":
        return "\n"
    return chr(0x2400 + ord(character)) if character < " " else "\ufffd"
