"""Prompt templates: Markdown files that become slash commands, with placeholders for their arguments."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import field
from pathlib import Path

from lull_runtime.config.documents import load_by_name, read_document, visible_entries
from lull_runtime.config.front_matter import parse_fields, split_front_matter
from lull_runtime.errors import LullError
from lull_runtime.immutable import immutable

_DESCRIPTION_CHARS = 80
_MAX_DEPTH = 4
_ARGUMENT = re.compile(r"""(?P<quote>["'])(?P<quoted>(?:\\\1|(?!\1).)*+)\1(?!\S)|\S+""", re.DOTALL)
_PLACEHOLDER = re.compile(
    r"\$(?P<bare>[1-9]\d{0,3}|@|ARGUMENTS\b)"  # $1, $@, $ARGUMENTS
    r"|\$\{(?P<braced>[1-9]\d{0,3}|@|ARGUMENTS)(?::-(?P<default>[^}]*))?\}"  # ${1}, ${1:-default}
    r"|\$\{@:(?P<start>\d{1,4})(?::(?P<count>\d{1,4}))?\}"  # ${@:2}, ${@:2:3}
)


@immutable
class Template:
    """One file in a `prompts` folder. Its name is the command's."""

    name: str
    description: str
    argument_hint: str
    path: Path
    text: str = field(repr=False)

    def expand(self, args: str) -> str:
        """The prompt. A template without placeholders gets the arguments after it, so that they are not lost."""
        words = split_arguments(args)
        # Unless there are quotes to take off, the arguments as a whole keep their line breaks and spacing.
        whole = args.strip() if words == args.split() else " ".join(words)
        prompt, filled = _PLACEHOLDER.subn(lambda placeholder: _fill(placeholder, words, whole), self.text)
        if words and not filled:
            return f"{prompt}\n\n{args.strip()}"
        return prompt


def load_templates(folders: Iterable[Path], problems: list[str]) -> list[Template]:
    """The templates in `folders`; an earlier folder wins a name. What is wrong is added to `problems`."""
    names: dict[Path, str] = {}
    for folder in folders:
        names.update(_template_files(folder, (), problems))
    return load_by_name(names, lambda path: _read_template(path, names[path], problems), problems)


def _template_files(folder: Path, above: tuple[str, ...], problems: list[str]) -> Iterator[tuple[Path, str]]:
    """Each file with the name of its command: `git/sync.md` is `git:sync`. `folder` may be a single file."""
    entries = [folder] if os.path.isfile(folder) else visible_entries(folder, problems)
    for entry in entries:
        if entry.suffix.lower() == ".md":
            name = ":".join([*above, entry.stem])
            yield entry, "-".join(name.split())
        elif len(above) < _MAX_DEPTH and os.path.isdir(entry):
            yield from _template_files(entry, (*above, entry.name), problems)


def _read_template(path: Path, name: str, problems: list[str]) -> Template:
    front_matter, text = split_front_matter(read_document(path, problems))
    fields = parse_fields(path, front_matter, used=("description", "argument-hint"))
    if not text:
        raise LullError(f"{path}: not loaded: it holds no prompt; write one")
    if front_matter.strip() and not fields:
        raise LullError(f'{path}: not loaded: the lines between the --- marks must read "key: value"')
    first_line = " ".join(text.partition("\n")[0].split())
    description = fields.get("description") or first_line[:_DESCRIPTION_CHARS]
    return Template(name, description, fields.get("argument-hint", ""), path, text)


def split_arguments(args: str) -> list[str]:
    """Words and quoted phrases. Unlike in a shell, a lone quote is plain text, as in "doesn't"."""
    words = []
    for found in _ARGUMENT.finditer(args):
        quote = found["quote"]
        if quote:
            words.append(found["quoted"].replace("\\" + quote, quote))
        else:
            words.append(found[0])
    return words


def _fill(placeholder: re.Match[str], words: list[str], whole: str) -> str:
    if placeholder["start"]:
        first = max(int(placeholder["start"]) - 1, 0)
        chosen = words[first:]
        if placeholder["count"]:
            chosen = chosen[: int(placeholder["count"])]
        return " ".join(chosen)
    key = placeholder["bare"] or placeholder["braced"]
    if not key.isdigit():
        value = whole
    elif int(key) <= len(words):
        value = words[int(key) - 1]
    else:
        value = ""
    return value or placeholder["default"] or ""
