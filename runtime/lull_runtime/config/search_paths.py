"""Where skills and templates are looked for, and which of a project's files load only once the user trusts it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from lull_runtime.config.documents import visible_entries
from lull_runtime.config.skills import Skill, load_skills, skills_prompt
from lull_runtime.config.templates import Template, load_templates
from lull_runtime.immutable import immutable
from lull_runtime.system.paths import Paths, folders_down_to, project_root

ResourceKind = Literal["skills", "prompts", "themes", "agents"]
# All that Lull loads from a trusted project lies in these, so the permissions and the sandbox guard them.
LOADED_FROM_PROJECT = (".lull", ".claude", ".agents/skills", ".mcp.json")
_CLAUDE_SET_UP = ("settings.json", "settings.local.json", "skills", "commands", "agents")


@immutable
class ResourceFolder:
    """A folder that an extension adds to those that Lull looks in. It may also be a single file."""

    kind: ResourceKind
    path: Path
    expand: Callable[..., Any] | None = None  # makes a prompt of one of its files, in place of Lull's placeholders


@immutable
class Resources:
    """The skills and templates of a session, and a line for each file that could not be used."""

    skills: list[Skill] = field(default_factory=list)
    templates: list[Template] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def skills_prompt(self) -> str:
        """The part of the system prompt that offers the skills; empty if there are none."""
        return skills_prompt(self.skills)


def load_resources(paths: Paths, cwd: Path, trusted: bool, added: Sequence[ResourceFolder] = ()) -> Resources:
    """Load skills and templates. A name goes to a trusted project's, else the user's, else an `added` one."""
    skill_folders = []
    template_folders = []
    if trusted:
        root = project_root(cwd)
        skill_folders += [root / ".lull/skills", root / ".agents/skills"]
        template_folders += [root / ".lull/prompts"]
    skill_folders += [paths.config / "skills", _skills_shared_with_other_agents()]
    template_folders += [paths.config / "prompts"]
    skill_folders += [folder.path for folder in added if folder.kind == "skills"]
    template_folders += [folder.path for folder in added if folder.kind == "prompts"]
    problems: list[str] = []
    return Resources(load_skills(skill_folders, problems), load_templates(template_folders, problems), problems)


def project_has_config(cwd: Path) -> bool:
    """Whether the project holds anything that loads only once it is trusted."""
    root = project_root(cwd)
    if os.path.exists(root / ".mcp.json"):
        return True
    # When Lull is started in the home folder, these are the user's own and not a project's.
    users_own = {
        os.path.realpath(_skills_shared_with_other_agents()),
        os.path.realpath(Paths.locate().config),
        os.path.realpath(os.path.expanduser("~/.claude")),
    }
    for folder in (root / ".lull", root / ".agents/skills"):
        if os.path.realpath(folder) not in users_own and visible_entries(folder, []):
            return True
    for parent in folders_down_to(cwd, root):
        folder = parent / ".claude"
        is_projects = os.path.isdir(folder) and os.path.realpath(folder) not in users_own
        if is_projects and any(os.path.exists(folder / name) for name in _CLAUDE_SET_UP):
            return True
    return False


def _skills_shared_with_other_agents() -> Path:
    return Path(os.path.expanduser("~/.agents/skills"))
