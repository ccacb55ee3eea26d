"""Gets a syntax tree from tree-sitter, after rewriting two everyday forms that its grammar for bash misreads.

A here-document trips it over what follows on its first line, so each is cut out and stands as `< HERE_DOCUMENT<n>`.
In `$a/$b/c` it parts the second `$` from its name, so that becomes `${b}`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_MAX_LENGTH = 200_000  # characters
_MAX_REWRITES = 100
_PLACEHOLDER = "HERE_DOCUMENT"
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0b-\x1f]")
_NAME = re.compile(rb"[A-Za-z_]\w*|\d")
# The operator, the delimiter, and the rest of a line that surely ends at its line break.
_HERE_DOCUMENT = re.compile(
    rb"""<<(?P<strip>-?)[ \t]*(?P<delimiter>\\?[\w.-]+|'[^'\n]+'|"[^"\n\\$]+")(?=[\s;&|<>)])"""
    rb"""(?P<rest>(?:[^'"\\`(\n]|'[^'\n]*'|"[^"\\`(\n]*"|\\[^\n])*\n)"""
)


class NotUnderstood(Exception):
    """The command is no valid shell, or the parser's reading of it cannot be relied on."""


@dataclass(frozen=True)
class HereDocument:
    """The text of a here-document."""

    text: str
    expands: bool  # its delimiter has no quotes, so substitutions in it run


@dataclass(frozen=True)
class Parsed:
    """A command as it was rewritten, and its tree."""

    source: bytes
    root: Node
    here_documents: dict[str, HereDocument]  # by the name that stands for each


def parse_tree(command: str) -> Parsed:
    """Parse a command. Raises NotUnderstood."""
    if len(command) > _MAX_LENGTH:
        raise NotUnderstood
    source = command.encode("utf-8", "replace")
    documents: dict[str, HereDocument] = {}
    marker = _PLACEHOLDER
    while marker in command:
        marker += "_"
    for _ in range(_MAX_REWRITES):
        root = _parse(source)
        token = next((token for token in _tokens(root) if _needs_rewriting(token, source)), None)
        if token is None:
            if _CONTROL_CHARACTER.search(source):
                raise NotUnderstood
            return _checked(Parsed(source, root, documents))
        name = _NAME.match(source, token.end_byte)
        if token.type == "$" and name:
            source = source[: name.start()] + b"{" + name[0] + b"}" + source[name.end() :]
        else:
            placeholder = f"{marker}{len(documents)}"
            source, documents[placeholder] = _cut_here_document(source, token.end_byte - len(token.type), placeholder)
    raise NotUnderstood


def parse_expanding_text(text: str) -> Parsed:
    """Parse the text of a here-document, for the substitutions in it. Raises NotUnderstood."""
    # The grammar misses what a line starts with, unless that is a plain word.
    lines = re.sub(r"(?m)^(?=[ \t]*\$\(|\\)", ": ", text)
    source = f": <<{_PLACEHOLDER}\n{lines}{_PLACEHOLDER}\n".encode("utf-8", "replace")
    return _checked(Parsed(source, _parse(source), {}))


def _parse(source: bytes) -> Node:
    return Parser(_language()).parse(source).root_node


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _checked(parsed: Parsed) -> Parsed:
    root = parsed.root
    if root.has_error or parsed.source[: root.start_byte].strip() or parsed.source[root.end_byte :].strip():
        raise NotUnderstood
    return parsed


def _tokens(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        waiting += reversed(node.children)
        if not node.child_count:
            yield node


def _needs_rewriting(token: Node, source: bytes) -> bool:
    if token.type in ("<<", "<<-"):
        return token.next_sibling is not None and token.next_sibling.type == "heredoc_start"
    if token.type != "$" or token.parent is None or token.parent.type in ("simple_expansion", "expansion"):
        return False
    return _NAME.match(source, token.end_byte) is not None


def _cut_here_document(source: bytes, start: int, placeholder: str) -> tuple[bytes, HereDocument]:
    opening = _HERE_DOCUMENT.match(source, start)
    if opening is None:
        raise NotUnderstood
    delimiter = opening["delimiter"].strip(b"\\'\"")
    indent = rb"\t*" if opening["strip"] else b""
    closing = re.compile(rb"(?m)^" + indent + re.escape(delimiter) + rb"$\n?").search(source, opening.end())
    if closing is None:
        raise NotUnderstood
    text = source[opening.end() : closing.start()].decode("utf-8", "replace")
    without = source[:start] + f"< {placeholder}".encode() + opening["rest"] + source[closing.end() :]
    return without, HereDocument(text, expands=delimiter == opening["delimiter"])
