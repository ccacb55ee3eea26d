"""Reads a JSON file as people save it: with a byte-order mark, comments and trailing commas."""

import json
import re
from pathlib import Path

from lull_runtime.errors import LullError
from lull_runtime.system.decoding import damage_notice, decode_file
from lull_runtime.system.encodings import read_text

# The two patterns match strings too, so that nothing inside a string is taken for a comment or a comma.
_STRING = r'(?P<string>"(?:[^"\\\n]|\\.)*+"?)'
_COMMENT_OR_HARD_SPACE = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)|\u00a0", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


def read_json(path: Path, *, any_encoding: bool = False) -> object:
    """The value in a file; `{}` if it is empty. Raises `LullError`, which names the file and the cause.

    Bytes that are not Unicode are an error, unless `any_encoding` has them read as `read_text` would.
    """
    try:
        if any_encoding:
            return parse_json(read_text(path))
        decoded = decode_file(path)
        if decoded.damaged:  # a command with a character missing is another command
            raise LullError(damage_notice(path))
        return parse_json(decoded.text)
    except OSError as error:
        raise LullError(f"{path}: cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        hint = r"; write a backslash as \\" if "escape" in error.msg else ""
        raise LullError(f"{path}:{error.lineno}: not valid JSON: {json_mistake(error)}{hint}") from None
    except (ValueError, RecursionError) as error:
        raise LullError(f"{path}: not valid JSON: {error}") from None


def json_mistake(error: json.JSONDecodeError) -> str:
    """What is wrong, and in which column. Some of Python's messages end in "at", and need the place after them."""
    return f"{error.msg.removesuffix(' at')} at column {error.colno}"


def parse_json(text: str) -> object:
    """The value in JSON that may have comments and trailing commas. Raises `ValueError`, for a repeated key too."""
    text = _COMMENT_OR_HARD_SPACE.sub(_blank_unless_string, text)
    text = _TRAILING_COMMA.sub(_blank_unless_string, text)
    if not text.strip():
        return {}
    return json.loads(text, object_pairs_hook=_object_with_unique_keys)


def _blank_unless_string(match: re.Match[str]) -> str:
    if match["string"]:
        return match["string"]
    return " " + "\n" * match[0].count("\n")  # line breaks stay, so that an error names the right line


def _object_with_unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for written, value in pairs:
        key = written.strip()
        if key in members:
            raise ValueError(f'"{key}" is given twice in one object; remove or rename one')
        members[key] = value
    return members
