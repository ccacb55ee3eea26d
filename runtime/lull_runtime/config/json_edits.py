"""Adds and removes members in the text of a valid JSON file, and leaves its comments and layout as they are."""

import json
import re
from collections.abc import Sequence

from lull_runtime.immutable import immutable

_TOKEN = re.compile(r'//[^\r\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\]|\\.)*"|[{}\[\],:]|[^\s{}\[\],:/"]+', re.DOTALL)
_LINE_END = re.compile(r"\r\n|\r|\n")
_INDENTATION = re.compile(r'[\r\n]([ \t]+)"')

Token = re.Match[str]


@immutable
class _Member:
    """One `"key": value` of an object."""

    key: str
    tokens: list[Token]  # the key, the colon, and those of the value
    comma: Token | None


def set_member(text: str, path: Sequence[str], key: str, value: object) -> str:
    """Add a new member at the end of the object that the keys in `path` lead to. A `null` there becomes an object."""
    line_end = _LINE_END.search(text)
    newline = line_end[0] if line_end else "\n"
    if not _tokens(text):
        text = (text.rstrip() + newline + "{}").lstrip() + newline
    tokens = _value_at(text, path)
    if tokens[0][0] == "null":
        return set_member(text[: tokens[0].start()] + "{}" + text[tokens[0].end() :], path, key, value)

    indentation = _INDENTATION.search(text)
    step = indentation[1] if indentation else "  "
    outer = newline + step * len(path)
    inner = outer + step
    added = inner + f"{json.dumps(key)}: {json.dumps(value, indent=step)}".replace("\n", inner)
    members = _members(tokens)
    if members and members[-1].comma:
        added += ","

    closing = tokens[-1].start()
    before = text[:closing].rstrip()
    if members and not members[-1].comma:
        last = members[-1].tokens[-1].end()
        before = before[:last] + "," + before[last:]
    return before + added + outer + text[closing:]


def remove_member(text: str, path: Sequence[str], key: str) -> str:
    """Remove a member from the object that the keys in `path` lead to. Comments inside it stay too."""
    members = _members(_value_at(text, path))
    index = [member.key for member in members].index(key)
    member = members[index]
    removed = list(member.tokens)
    if member.comma:
        removed.append(member.comma)
    elif index > 0 and (comma_before := members[index - 1].comma):
        removed.insert(0, comma_before)

    for token in reversed(removed):
        before = text[: token.start()]
        if not _ends_with_line_comment(before):  # whose line end must stay
            before = before.rstrip()
        text = before + text[token.end() :]
    return text


def _ends_with_line_comment(text: str) -> bool:
    tokens = _TOKEN.findall(text)
    return bool(tokens) and tokens[-1].startswith("//")


def _tokens(text: str) -> list[Token]:
    return [token for token in _TOKEN.finditer(text) if not token[0].startswith("/")]


def _value_at(text: str, path: Sequence[str]) -> list[Token]:
    tokens = _tokens(text)
    for key in path:
        member = next(member for member in _members(tokens) if member.key == key)
        tokens = member.tokens[2:]
    return tokens


def _members(tokens: list[Token]) -> list[_Member]:
    """The members of the object that consists of these tokens."""
    members = []
    current: list[Token] = []
    depth = 0
    for token in tokens[1:-1]:
        if token[0] == "," and depth == 0:
            if current:
                members.append(_member(current, token))
            current = []
            continue
        current.append(token)
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
    if current:
        members.append(_member(current, None))
    return members


def _member(tokens: list[Token], comma: Token | None) -> _Member:
    return _Member(json.loads(tokens[0][0]).strip(), tokens, comma)
