"""Finds skills and prompt templates."""

import html
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from lull_runtime.config.instructions import named, read_document
from lull_runtime.errors import LullError, suggest
from lull_runtime.system.paths import Paths, project_root

_SKILL_DEPTH = 6
_DESCRIPTION_CHARS = 1024
_HIDE = "disable-model-invocation"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_USED = ("name", "description", "argument-hint", _HIDE)
_ENTRY = re.compile(r"""^["']?(?P<key>[\w-]+)["']?[ \t]*:(?P<value>.*(?:\n(?:[ \t].*)?$)*)""", re.MULTILINE)
_SIMPLY_QUOTED = re.compile(r"""'[^']*'|"[^"\\]*\"""")
_ARGUMENT = re.compile(r"""(["'])((?:\\\1|(?!\1).)*+)\1(?!\S)|\S+""", re.DOTALL)
_PLACEHOLDER = re.compile(
    r"\$(?P<bare>[1-9]\d{0,3}|@|ARGUMENTS\b)"
    r"|\$\{(?P<braced>[1-9]\d{0,3}|@|ARGUMENTS)(?::-(?P<default>[^}]*))?\}"
    r"|\$\{@:(?P<start>\d{1,4})(?::(?P<count>\d{1,4}))?\}"
)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: Path
    hidden: bool = False  # from the model: only the user can call it up

    def body(self) -> str:
        """The instructions as they are on disk now. Raises LullError."""
        try:
            return _split(read_document(self.path))[1]
        except OSError as error:
            raise LullError(f"{self.path}: could not read the skill: {error.strerror}") from error


@dataclass(frozen=True)
class Template:
    name: str
    description: str
    argument_hint: str
    path: Path
    text: str = field(repr=False)

    def expand(self, args: str) -> str:
        """The prompt. A template without placeholders gets the arguments after it, so that they are not lost."""
        words = [m[2].replace("\\" + m[1], m[1]) if m[1] else m[0] for m in _ARGUMENT.finditer(args)]
        # Unless it has quotes to take off, the whole keeps its line breaks and spacing.
        whole = args.strip() if words == args.split() else " ".join(words)

        def fill(found: re.Match[str]) -> str:
            if found["start"]:
                rest = words[max(int(found["start"]) - 1, 0) :]
                return " ".join(rest[: int(found["count"])] if found["count"] else rest)
            key = found["bare"] or found["braced"]
            value = "".join(words[int(key) - 1 : int(key)]) if key.isdigit() else whole
            return value or found["default"] or ""

        prompt, filled = _PLACEHOLDER.subn(fill, self.text)
        return prompt if filled or not words else f"{prompt}\n\n{args.strip()}"


@dataclass(frozen=True)
class Resources:
    skills: list[Skill] = field(default_factory=list)
    templates: list[Template] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def skills_prompt(self) -> str:
        """The part of the system prompt that offers the skills; empty if there are none."""
        offers = [
            f"<skill>\n<name>{_escape(skill.name)}</name>\n<description>{_escape(skill.description)}</description>\n"
            f"<location>{_escape(str(skill.path))}</location>\n</skill>\n"
            for skill in self.skills
            if not skill.hidden
        ]
        if not offers:
            return ""
        return (
            "Skills are instructions for particular kinds of work. When a task fits a description, read that skill's "
            "file first and follow it. Paths in a skill are relative to its folder.\n"
            f"<available_skills>\n{''.join(offers)}</available_skills>"
        )


def load_resources(paths: Paths, cwd: Path, trusted: bool) -> Resources:
    """A project's skills and templates load only if it is trusted, and then outrank the user's of the same name."""
    skill_folders, template_folders = [paths.config / "skills", _shared_skills()], [paths.config / "prompts"]
    if trusted:
        root = project_root(cwd)
        skill_folders[:0] = [root / ".lull/skills", root / ".agents/skills"]
        template_folders[:0] = [root / ".lull/prompts"]
    problems: list[str] = []
    visited: set[str] = set()
    skill_files = (path for folder in skill_folders for path in _skill_files(folder, visited, problems))
    template_files = (
        path for folder in template_folders for path in _entries(folder, problems) if path.suffix.lower() == ".md"
    )
    return Resources(_load(skill_files, _skill, problems), _load(template_files, _template, problems), problems)


def project_has_config(cwd: Path) -> bool:
    """Whether the project holds anything that loads only once it is trusted."""
    root = project_root(cwd)
    own = {os.path.realpath(_shared_skills()), os.path.realpath(Paths.locate().config)}
    return os.path.exists(root / ".mcp.json") or any(
        _entries(folder, [])
        for folder in (root / ".lull", root / ".agents/skills")
        if os.path.realpath(folder) not in own
    )


_Resource = TypeVar("_Resource", Skill, Template)


def _load(files: Iterable[Path], parse: Callable[[Path, list[str]], _Resource], problems: list[str]) -> list[_Resource]:
    by_name: dict[str, _Resource] = {}
    for path in files:
        try:
            resource = parse(path, problems)
        except OSError as error:
            problems.append(f"{path}: not loaded: {error.strerror}")
        except LullError as error:
            problems.append(str(error))
        else:
            first = by_name.setdefault(resource.name, resource)
            if os.path.realpath(first.path) != os.path.realpath(path):
                problems.append(f'{path}: not loaded: {first.path} is also named "{first.name}"; rename one')
    return [by_name[name] for name in sorted(by_name)]


def _shared_skills() -> Path:
    return Path(os.path.expanduser("~/.agents/skills"))


def _entries(folder: Path, problems: list[str]) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        problems.append(f"{folder}: not loaded: {error.strerror}")
        return []


def _skill_files(folder: Path, visited: set[str], problems: list[str], depth: int = 0) -> Iterator[Path]:
    if depth > _SKILL_DEPTH or folder.name == "node_modules" or (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    yield from (own := named(folder, "SKILL.md")[:1])
    if own and depth:
        return
    for entry in _entries(folder, problems):
        if os.path.isdir(entry):
            yield from _skill_files(entry, visited, problems, depth + 1)
        elif not depth and entry.suffix.lower() == ".md" and entry.stem.lower() not in ("readme", "skill"):
            yield entry


def _skill(path: Path, problems: list[str]) -> Skill:
    fields = _fields(path, _split(read_document(path))[0])
    if not (description := fields.get("description")):
        raise LullError(f'{path}: not loaded: no description; put "description: ..." between two --- lines at the top')
    if len(description) > _DESCRIPTION_CHARS:
        problems.append(f"{path}: only the first {_DESCRIPTION_CHARS} characters of the description are used")
    if (hide := fields.get(_HIDE, "false").lower()) not in ("true", "yes", "on", "false", "no", "off"):
        raise LullError(f'{path}: not loaded: {_HIDE} must be true or false, not "{hide[:40]}"')
    # Other agents' fields are none of our business, but a slip in this one would show a skill that was meant to hide.
    for key in fields:
        if key != _HIDE and (hint := suggest(key, [_HIDE]) if key.startswith("dis") else ""):
            problems.append(f'{path}: unknown field "{key}"{hint}')
    name = fields.get("name") or (path.parent.name if path.stem.lower() == "skill" else path.stem)
    return Skill("-".join(name.split()), description[:_DESCRIPTION_CHARS], path, hide in ("true", "yes", "on"))


def _template(path: Path, _problems: list[str]) -> Template:
    front, text = _split(read_document(path))
    fields = _fields(path, front)
    if not text:
        raise LullError(f"{path}: not loaded: it holds no prompt; write one")
    if front.strip() and not fields:
        raise LullError(f'{path}: not loaded: the lines between the --- marks must read "key: value"')
    description = fields.get("description") or " ".join(text.partition("\n")[0].split())[:80]
    return Template("-".join(path.stem.split()), description, fields.get("argument-hint", ""), path, text)


def _split(text: str) -> tuple[str, str]:
    """The front matter, padded so that its lines keep their numbers, and the body."""
    if found := _FRONT_MATTER.match(text):
        return "\n" * text.count("\n", 0, found.start(1)) + found[1], text[found.end() :].strip()
    return "", text.strip()


def _fields(path: Path, front: str) -> dict[str, str]:
    """The fields that Lull uses, and the names of the rest: those belong to other agents, and may be any YAML."""
    fields = {}
    front = textwrap.dedent(front)
    for entry in _ENTRY.finditer(front):
        key, value = entry["key"].lower().replace("_", "-"), entry["value"].strip()
        if quoted := _SIMPLY_QUOTED.fullmatch(value):
            value = quoted[0][1:-1]
        elif not value.startswith(('"', "'", "|", ">")):
            # Read without YAML, which is slow to import and refuses the colons and brackets that people write here.
            value = re.sub(r"(?m)(^|\s)#\s.*", "", value)
        elif key in _USED:
            value = _yaml_text(entry["value"], f"{path}:{front.count(chr(10), 0, entry.start()) + 1}")
        fields[key] = " ".join(value.split())
    return fields


def _yaml_text(value: str, where: str) -> str:
    import yaml

    try:
        return str(yaml.load(f"key: {value}", yaml.BaseLoader)["key"])
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for an escape past U+10FFFF
        cause = getattr(error, "problem", None) or "it is not YAML"
        raise LullError(f"{where}: not loaded: front matter: {cause}; check the quotes and indentation") from error


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
