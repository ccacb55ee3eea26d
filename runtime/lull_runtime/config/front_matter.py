"""Reads the `key: value` lines between two `---` lines at the top of a skill or a template."""

import re
import textwrap
from collections.abc import Collection
from pathlib import Path

from lull_runtime.config.documents import read_document
from lull_runtime.errors import LullError

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# A key, and a value that goes on over the indented lines, list items and empty lines below it.
_ENTRY = re.compile(r"""^["']?(?P<key>[\w-]+)["']?[ \t]*:(?P<value>.*(?:\n(?:[ \t].*|- .*)?$)*)""", re.MULTILINE)
_SIMPLY_QUOTED = re.compile(r"""'[^']*'|"[^"\\]*\"""")
_COMMENT = re.compile(r"(^|\s)#\s.*", re.MULTILINE)


def read_front_matter(path: Path, used: Collection[str] = ()) -> tuple[dict[str, str], str]:
    """The fields and the body of a Markdown file. Raises OSError, or LullError if a `used` field is not valid."""
    front_matter, body = split_front_matter(read_document(path, problems=[]))
    return parse_fields(path, front_matter, used), body


def split_front_matter(text: str) -> tuple[str, str]:
    """The front matter, padded so that its lines keep their numbers, and the body."""
    found = _FRONT_MATTER.match(text)
    if not found:
        return "", text.strip()
    padding = "\n" * text.count("\n", 0, found.start(1))
    return padding + found[1], text[found.end() :].strip()


def parse_fields(path: Path, front_matter: str, used: Collection[str]) -> dict[str, str]:
    """The fields by name, each as one line of text. Raises LullError if one of the `used` ones is not valid.

    The others belong to other agents and may be any YAML, so only their names can be relied on.
    """
    fields = {}
    front_matter = textwrap.dedent(front_matter)
    for entry in _ENTRY.finditer(front_matter):
        key = entry["key"].lower().replace("_", "-")
        value = entry["value"].strip()
        if _SIMPLY_QUOTED.fullmatch(value):
            value = value[1:-1]
        elif not value.startswith(('"', "'", "|", ">")):
            # Read without YAML, which is slow to import and refuses the colons and brackets that people write here.
            value = _COMMENT.sub("", value)
        elif key in used:
            line = front_matter.count("\n", 0, entry.start()) + 1
            value = _yaml_text(entry["value"], f"{path}:{line}")
        fields[key] = " ".join(value.split())
    return fields


def _yaml_text(value: str, where: str) -> str:
    import yaml

    try:
        return str(yaml.load(f"key: {value}", yaml.BaseLoader)["key"])
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for an escape past U+10FFFF
        cause = getattr(error, "problem", None) or "it is not YAML"
        raise LullError(f"{where}: not loaded: front matter: {cause}; check the quotes and indentation") from error
