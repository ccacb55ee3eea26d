"""Word wrapping, for the transcript, the dialogs and the editor.

It gives offsets and not strings, because selecting, searching and the cursor must map each row back to its text.
Rich's public `Text.wrap` gives no offsets, and `textwrap` does not know how wide a character is.
"""

from collections.abc import Callable, Iterator

from rich.cells import cell_len, split_graphemes

TAB_SIZE = 4

_NEVER_FIRST = "、。，．：；？！）」』】》〉ー…"  # Chinese and Japanese rows do not start with these
_FLAG_LETTERS = frozenset(map(chr, range(0x1F1E6, 0x1F200)))
_CONTROLS_AS_SPACES = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], " ")


def row_ranges(text: str, width: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each row that `text` takes. There is at least one.

    Rows end at line feeds, between words, next to wide characters, and inside a word only if it fills a row.
    The space or line feed at a break belongs to neither row.
    """
    base = 0
    for line in text.split("\n"):
        if line.isascii() and "\t" not in line:
            ranges = _wrap_ascii(line, width)
        else:
            ranges = _wrap_unicode(line, width)
        for start, end in ranges:
            yield base + start, base + end
        base += len(line) + 1


def first_row_length(line: str, width: int, measure: Callable[[str], int]) -> int:
    """Return how many characters of `line` go on its first row, counting the space at which the row ends.

    `measure` gives the cells that a grapheme takes, for callers that draw some characters as something else.
    It is not asked about a line of printable ASCII.
    """
    if line.isascii() and line.isprintable():
        ranges = _wrap_ascii(line, width)
    else:
        ranges = _wrap_graphemes(line, width, _measured_graphemes(line, width, measure), tab_stops=False)
    _, end = next(ranges)
    if line.startswith(" ", end):
        return end + 1
    return end


def tab_width(column: int, width: int) -> int:
    """Return the cells from `column` to the next tab stop, in a row of `width` cells."""
    return min(TAB_SIZE - column % TAB_SIZE, width)


def _wrap_ascii(line: str, width: int) -> Iterator[tuple[int, int]]:
    """The fast path, for a line in which each character takes one cell."""
    start = 0
    while len(line) - start > width:
        space = line.rfind(" ", start, start + width + 1)
        if space > start and not line[start:space].isspace():
            yield start, space
            start = space + 1
        else:
            yield start, start + width
            start += width
    if start < len(line) or not line:
        yield start, len(line)


def _wrap_unicode(line: str, width: int) -> Iterator[tuple[int, int]]:
    if "\t" not in line and len(line) <= 2 * width and cell_len(line) <= width:
        yield 0, len(line)
    else:
        yield from _wrap_graphemes(line, width, _graphemes(line), tab_stops=True)


def _wrap_graphemes(
    line: str, width: int, graphemes: list[tuple[int, int]], *, tab_stops: bool
) -> Iterator[tuple[int, int]]:
    index = 0
    start = 0
    used = 0
    previous_size = 0
    has_text = False  # a row does not break inside its indent
    last_break: tuple[int, int] | None = None  # where the row could end, and the grapheme that would start the next
    while index < len(graphemes):
        offset, size = graphemes[index]
        character = line[offset]
        if has_text:
            if character == " ":
                last_break = offset, index + 1
            elif (size == 2 or previous_size == 2) and character not in _NEVER_FIRST and line[offset - 1] != " ":
                last_break = offset, index
        if character == "\t" and tab_stops:
            used += tab_width(used, width)
        else:
            used += size

        if used <= width or offset == start:
            has_text = has_text or character not in " \t"
            previous_size = size
            index += 1
            continue

        end, index = last_break or (offset, index)
        yield start, end
        if index == len(graphemes):
            return
        start, _ = graphemes[index]
        used = 0
        has_text = False
        last_break = None
    if start < len(line):
        yield start, len(line)


def _graphemes(line: str) -> list[tuple[int, int]]:
    """Return the offset and the width of each character as the eye sees it."""
    graphemes: list[tuple[int, int]] = []
    spans, _ = split_graphemes(line.replace("\t", " "))
    in_flag = False
    for start, _, size in spans:
        is_flag_letter = line[start] in _FLAG_LETTERS
        if is_flag_letter and in_flag:  # Rich takes the two letters of a flag for two characters
            first_start, first_size = graphemes.pop()
            graphemes.append((first_start, first_size + size))
        else:
            graphemes.append((start, size))
        in_flag = is_flag_letter and not in_flag
    return graphemes


def _measured_graphemes(line: str, width: int, measure: Callable[[str], int]) -> list[tuple[int, int]]:
    """Return the offset and the measured width of each grapheme, up to the first that does not fit in `width`."""
    graphemes: list[tuple[int, int]] = []
    used = 0
    start = 0
    # Rich joins a control character to the grapheme before it, but here it is drawn as a mark of its own.
    starts = [offset for offset, _ in _graphemes(line.translate(_CONTROLS_AS_SPACES))]
    for end in [*starts[1:], len(line)]:
        size = measure(line[start:end])
        graphemes.append((start, size))
        used += size
        if used > width and start > 0:
            break
        start = end
    return graphemes
