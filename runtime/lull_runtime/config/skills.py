"""Skills: instructions for one kind of work, which the model reads when a task fits their description."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from lull_runtime.config.documents import entries_named, load_by_name, read_document, visible_entries
from lull_runtime.config.front_matter import parse_fields, split_front_matter
from lull_runtime.errors import LullError, suggest
from lull_runtime.immutable import immutable

_MAX_DEPTH = 6
_DESCRIPTION_CHARS = 1024
_HIDE = "disable-model-invocation"
_YES = ("true", "yes", "on")
_NO = ("false", "no", "off")


@immutable
class Skill:
    """One `SKILL.md`. Only its name and description are sent with each request."""

    name: str
    description: str
    path: Path
    hidden: bool = False  # from the model: only the user can call it up
    argument_hint: str = ""

    def body(self) -> str:
        """The instructions as they are on disk now. Raises LullError."""
        try:
            _, body = split_front_matter(read_document(self.path, problems=[]))  # reported when it was loaded
        except OSError as error:
            raise LullError(f"{self.path}: could not read the skill: {error.strerror}") from error
        return body

    def as_prompt(self, body: str, args: str = "") -> str:
        """The prompt with which the user calls the skill up."""
        return f"{self._opening_tag()}\n{body}\n</skill>\n\n{args}".strip()

    def _opening_tag(self) -> str:
        return f'<skill name="{self.name}" folder="{self.path.parent}">'


def called_up_in(prompt: str, skills: Iterable[Skill]) -> list[Skill]:
    """The skills whose `as_prompt` made this prompt."""
    if not prompt.startswith("<skill "):
        return []
    return [skill for skill in skills if prompt.startswith(skill._opening_tag())]


def load_skills(folders: Iterable[Path], problems: list[str]) -> list[Skill]:
    """The skills in and below `folders`; an earlier folder wins a name. What is wrong is added to `problems`."""
    visited: set[str] = set()
    files = (path for folder in folders for path in _skill_files(folder, visited, problems))
    return load_by_name(files, lambda path: _read_skill(path, problems), problems)


def skills_prompt(skills: Iterable[Skill]) -> str:
    """The part of the system prompt that offers the skills; empty if there are none."""
    offers = [_offer(skill) for skill in skills if not skill.hidden]
    if not offers:
        return ""
    return (
        "Skills are instructions for particular kinds of work. When a task fits a description, read that skill's "
        "file first and follow it. Paths in a skill are relative to its folder.\n"
        f"<available_skills>\n{''.join(offers)}</available_skills>"
    )


def _offer(skill: Skill) -> str:
    import html  # slow to import, for its table of entities

    fields = {"name": skill.name, "description": skill.description, "location": str(skill.path)}
    lines = [f"<{tag}>{html.escape(text, quote=False)}</{tag}>\n" for tag, text in fields.items()]
    return f"<skill>\n{''.join(lines)}</skill>\n"


def _skill_files(folder: Path, visited: set[str], problems: list[str], depth: int = 0) -> Iterator[Path]:
    real_folder = os.path.realpath(folder)
    if depth > _MAX_DEPTH or folder.name == "node_modules" or real_folder in visited:
        return
    visited.add(real_folder)
    is_top = depth == 0
    own = entries_named(folder, "SKILL.md")
    if own:
        yield own[0]
        if not is_top:  # the rest of this folder is the skill's material
            return
    for entry in visible_entries(folder, problems):
        if os.path.isdir(entry):
            yield from _skill_files(entry, visited, problems, depth + 1)
        elif is_top and entry.suffix.lower() == ".md" and entry.stem.lower() not in ("readme", "skill"):
            yield entry


def _read_skill(path: Path, problems: list[str]) -> Skill:
    front_matter, _ = split_front_matter(read_document(path, problems))
    fields = parse_fields(path, front_matter, used=("name", "description", "argument-hint", _HIDE))
    description = fields.get("description")
    if not description:
        raise LullError(f'{path}: not loaded: no description; put "description: ..." between two --- lines at the top')
    if len(description) > _DESCRIPTION_CHARS:
        problems.append(f"{path}: only the first {_DESCRIPTION_CHARS} characters of the description are used")
    hidden = _is_hidden(path, fields, problems)
    default_name = path.parent.name if path.stem.lower() == "skill" else path.stem
    name = fields.get("name") or default_name
    return Skill(
        "-".join(name.split()), description[:_DESCRIPTION_CHARS], path, hidden, fields.get("argument-hint", "")
    )


def _is_hidden(path: Path, fields: dict[str, str], problems: list[str]) -> bool:
    answer = fields.get(_HIDE, "false").lower()
    if answer not in (*_YES, *_NO):
        raise LullError(f'{path}: not loaded: {_HIDE} must be true or false, not "{answer[:40]}"')
    # Unknown fields are other agents' own, but a typo in this one would show a skill that was meant to be hidden.
    for key in fields:
        if key != _HIDE and key.startswith("dis"):
            hint = suggest(key, [_HIDE])
            if hint:
                problems.append(f'{path}: unknown field "{key}"{hint}')
    return answer in _YES
