"""Writes a branch as Markdown."""

import re
from collections.abc import Iterable, Iterator

from lull_runtime.export.outline import CodePassage, Heading, Part, Passage, Section, outline
from lull_runtime.storage.entries import Entry
from lull_runtime.system.safe_text import clean, code_block, longer_backticks


def to_markdown(entries: Iterable[Entry], title: str) -> Iterator[str]:
    """Yield the entries as Markdown. Replies keep theirs; prompts, commands and output are fenced to stay text."""
    yield f"# {_literal(title)}\n"
    for part in outline(entries):
        yield f"\n{_write(part)}\n"


def _write(part: Part) -> str:
    match part:
        case Heading():
            return f"## {_literal(part.text)}"
        case Passage(kind="markdown"):
            return _with_fence_closed(clean(part.text).strip("\n"))
        case Passage(kind="notice"):
            return f"> {_literal(part.text)}"
        case Passage():
            return code_block(clean(part.text), "text")
        case CodePassage():
            return code_block(clean(part.text), part.language)
        case Section():
            return _section(part)
        case _:
            return f"*(image, {_literal(part.mime_type)})*"


def _section(section: Section) -> str:
    label = _literal(section.label) or "call"
    words = [f"**{label}**", _inline_code(section.subject), _literal(section.status)]
    blocks = [" ".join(word for word in words if word)]
    for part in section.parts:
        if isinstance(part, Passage):
            blocks.append(_quoted(_write(part)))
        else:
            blocks.append(_write(part))
    return "\n\n".join(blocks)


def _literal(text: str) -> str:
    """The text on one line, with a backslash before everything that Markdown would interpret."""
    line = " ".join(clean(text).split())
    return re.sub(r"[\\`*_\[\]<>&#~|$]", r"\\\g<0>", line)


def _inline_code(text: str) -> str:
    text = clean(text)
    if not text:
        return ""
    ticks = longer_backticks(text, 1)
    if "`" in text:
        text = f" {text} "
    return f"{ticks}{text}{ticks}"


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" if line else ">" for line in text.split("\n"))


def _with_fence_closed(text: str) -> str:
    """A reply that stops inside a code fence would swallow the rest of the file."""
    if "```" not in text and "~~~" not in text:
        return text
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).disable("inline")
    last = parser.parse(f"{text}\n\nend")[-1]
    if last.type == "fence":  # it swallowed the added paragraph
        return f"{text}\n{last.markup}"
    return text
