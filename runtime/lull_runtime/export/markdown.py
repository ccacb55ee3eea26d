"""The Markdown export."""

import re
from collections.abc import Iterable

from lull_runtime.export.outline import Fold, Heading, Listing, Part, Passage, outline, printable
from lull_runtime.storage.entries import Entry


def to_markdown(entries: Iterable[Entry], title: str) -> str:
    """Replies keep their Markdown. Prompts, commands and output are fenced, so that they stay text."""
    return "\n\n".join([f"# {_literal(title)}", *map(_write, outline(entries))]) + "\n"


def _write(part: Part) -> str:
    match part:
        case Heading():
            return f"## {_literal(part.text)}"
        case Passage(kind="markdown"):
            return _closed(printable(part.text).strip("\n"))
        case Passage(kind="notice"):
            return f"> {_literal(part.text)}"
        case Passage():
            return _fenced(part.text, "text")
        case Listing():
            return _fenced(part.text, part.language)
        case Fold():
            words = [f"**{_literal(part.label) or 'call'}**", _code(part.subject), _literal(part.status)]
            body = [_quoted(_write(inner)) if isinstance(inner, Passage) else _write(inner) for inner in part.parts]
            return "\n\n".join([" ".join(filter(None, words)), *body])
        case _:
            return f"*(image, {_literal(part.mime_type)})*"


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~|$]", r"\\\g<0>", " ".join(printable(text).split()))


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = printable(text)
    ticks, pad = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{pad}{text}{pad}{ticks}" if text else ""


def _fenced(text: str, language: str) -> str:
    text = printable(text)
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" if line else ">" for line in text.split("\n"))


def _closed(text: str) -> str:
    """A reply that stops inside a code fence would swallow the rest of the file."""
    if "```" not in text and "~~~" not in text:
        return text
    from markdown_it import MarkdownIt

    last = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(f"{text}\n\nend")[-1]
    return f"{text}\n{last.markup}" if last.type == "fence" else text
