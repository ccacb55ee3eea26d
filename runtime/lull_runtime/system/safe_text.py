"""Makes untrusted text safe to show: nothing in it can drive a terminal or reorder what the user reads."""

import re

# A string sequence (a title, a link) counts only if it ends on its line, so a stray opener hides nothing.
_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]+[0-~]|[78=>DEMc\\])")
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400  # Unicode's visible signs for the control characters, in the same order


def clean(text: str) -> str:
    """Drop escape sequences; show other control characters, bidi overrides and lone surrogates as a mark.

    Tabs and line feeds stay, and every other line end becomes a line feed.
    """
    if not _UNSAFE.search(text):
        return text
    text = _SEQUENCE.sub("", text).replace("\r\n", "\n")
    return _UNSAFE.sub(_mark, text)


def reveal(text: str) -> str:
    """Like `clean`, but escape sequences are spelled out: for a command or a diff, of which nothing may be hidden."""
    text = text.replace("\r\n", "\n").replace("\r", "␍")
    return _UNSAFE.sub(_mark, text)


def one_line(text: str, most: int | None = None) -> str:
    """Reveal the text on one line, with single spaces. If it is longer than `most` characters, it ends in "…"."""
    line = " ".join(reveal(text).split())
    if most is not None and len(line) > most:
        return line[: most - 1] + "…"
    return line


def escape_name(name: str) -> str:
    """Put a file name on one line, with a backslash escape for each character that cannot be printed."""
    if name.isprintable():
        return name
    return "".join(_escape(character) for character in name)


def code_block(text: str, language: str = "") -> str:
    """Put text into a Markdown code block that it cannot close."""
    fence = longer_backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def longer_backticks(text: str, least: int) -> str:
    """Return a run of at least `least` backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(least, longest + 1)


def _escape(character: str) -> str:
    if character.isprintable():
        return character
    return ascii(character)[1:-1]


def _mark(match: re.Match[str]) -> str:
    character = match[0]
    if character in "\r\u2028\u2029":
        return "\n"
    if character < " ":
        return chr(_CONTROL_PICTURES + ord(character))
    return "\ufffd"
