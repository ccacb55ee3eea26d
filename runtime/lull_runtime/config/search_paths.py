"""Where skills and templates are looked for, and which of a project's files load only once the user trusts it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from lull_runtime.config.documents import visible_entries
from lull_runtime.config.skills import Skill, load_skills, skills_prompt
from lull_runtime.config.templates import Template, load_templates
from lull_runtime.system.paths import Paths, project_root


@dataclass(frozen=True)
class Resources:
    """The skills and templates of a session, and a line for each file that could not be used."""

    skills: list[Skill] = field(default_factory=list)
    templates: list[Template] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def skills_prompt(self) -> str:
        """The part of the system prompt that offers the skills; empty if there are none."""
        return skills_prompt(self.skills)


def load_resources(paths: Paths, cwd: Path, trusted: bool) -> Resources:
    """Load the user's skills and templates, and a trusted project's, which outrank the user's of the same name."""
    skill_folders = []
    template_folders = []
    if trusted:
        root = project_root(cwd)
        skill_folders += [root / ".lull/skills", root / ".agents/skills"]
        template_folders += [root / ".lull/prompts"]
    skill_folders += [paths.config / "skills", _skills_shared_with_other_agents()]
    template_folders += [paths.config / "prompts"]
    problems: list[str] = []
    return Resources(load_skills(skill_folders, problems), load_templates(template_folders, problems), problems)


def project_has_config(cwd: Path) -> bool:
    """Whether the project holds anything that loads only once it is trusted."""
    root = project_root(cwd)
    if os.path.exists(root / ".mcp.json"):
        return True
    # When Lull is started in the home folder, these are the user's own and not a project's.
    users_own = {os.path.realpath(_skills_shared_with_other_agents()), os.path.realpath(Paths.locate().config)}
    for folder in (root / ".lull", root / ".agents/skills"):
        if os.path.realpath(folder) not in users_own and visible_entries(folder, []):
            return True
    return False


def _skills_shared_with_other_agents() -> Path:
    return Path(os.path.expanduser("~/.agents/skills"))
