"""Keeps a file's own line ends through a change, although the model sees and sends only line feeds."""

from lull_runtime.system.encodings import legible
from lull_runtime.tools.diff import changes


def with_line_feeds(text: str) -> str:
    """Return the text with LF for each CRLF."""
    return text.replace("\r\n", "\n")


def with_line_ends_of(text: str, content: str) -> str:
    """Return `content` with the line ends of `text`, unless it brings its own."""
    if "\r\n" in content:
        return content
    mostly_crlf = 2 * text.count("\r\n") > text.count("\n")
    usual = "\r\n" if mostly_crlf else "\n"
    return replacement(text, with_line_feeds(legible(text)), content, usual)


def advance(text: str, at: int, length: int) -> int:
    """Return the position `length` characters after `at`, counting CRLF as one."""
    while length:
        end = at + length
        length = text.count("\r\n", at, end + 1)
        if text.startswith("\r\n", end - 1):  # never stop between the two
            end += 1
            length -= 1
        at = end
    return at


def line_end_at(text: str, at: int) -> str:
    """Return how the line at this position ends, or else the one before."""
    feed = text.find("\n", at)
    if feed < 0:
        feed = text.rfind("\n")
    if feed > 0 and text[feed - 1] == "\r":
        return "\r\n"
    return "\n"


def replacement(actual: str, old: str, new: str, usual_end: str) -> str:
    """Return what takes the place of `actual`, which the model knows as `old` and wants to be `new`.

    A line that the edit only repeats stays as the file has it. A changed line keeps its end, and an added one
    gets `usual_end`.
    """
    *ended, last = actual.split("\n")
    actual_lines = [line.removesuffix("\r") for line in ended] + [last]
    actual_ends = ["\r\n" if line.endswith("\r") else "\n" for line in ended]
    actual_ends.append(actual_ends[-1] if actual_ends else usual_end)
    new_lines = new.split("\n")
    lines: list[str] = []
    ends: list[str] = []
    at = 0
    for change in changes(old.split("\n"), new_lines):
        lines += actual_lines[at : change.old_start]
        ends += actual_ends[at : change.old_start]
        for place, line in enumerate(new_lines[change.new_start : change.new_end], change.old_start):
            lines.append(line)
            ends.append(actual_ends[place] if place < change.old_end else usual_end)
        at = change.old_end
    lines += actual_lines[at:]
    ends += actual_ends[at:]
    ends[-1] = ""
    return "".join(line + end for line, end in zip(lines, ends, strict=True))
