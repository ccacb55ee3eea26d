"""Makes slash commands of skills and prompt templates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lull_extensions.commands import RESERVED, Commands, make_command
from lull_extensions.context import CommandContext
from lull_extensions.extension import Extension
from lull_runtime.agent.admissions import Admissions, Send
from lull_runtime.config.skills import Skill
from lull_runtime.config.templates import Template
from lull_runtime.errors import LullError
from lull_runtime.events import Origin


@dataclass(frozen=True)
class _Prompt:
    """A skill or a template: a file whose text, with the arguments worked in, is sent as a prompt."""

    name: str
    description: str
    path: Path
    expand: Callable[[str], str]
    argument_hint: str = ""

    async def send(self, admissions: Admissions, args: str, context: CommandContext) -> None:
        """Handle the command."""
        if context._turn:  # an extension queued it, so it is not something that the user typed
            await admissions.send(Send(self.expand(args), Origin(None, "command"), "follow_up"))
        else:
            await admissions.typed(self.expand(args), (), "steer")


def set_prompt_commands(
    commands: Commands, owner: Extension, admissions: Admissions, skills: Iterable[Skill], templates: Iterable[Template]
) -> list[str]:
    """Replace the commands of the earlier load. Returns a line for each file that could not become one."""
    prompts = [_Prompt(f"skill:{one.name}", one.description, one.path, partial(_invoke, one)) for one in skills]
    prompts += [_Prompt(one.name, one.description, one.path, one.expand, one.argument_hint) for one in templates]
    commands.prompts = {}
    taken = RESERVED | commands.all.keys()
    problems = []
    for prompt in prompts:
        try:
            if prompt.name in taken:
                raise LullError(f"/{prompt.name} is a command already")
            handler = partial(prompt.send, admissions)
            commands.prompts[prompt.name] = make_command(
                owner, prompt.name, handler, prompt.description, ["write"], argument_hint=prompt.argument_hint
            )
        except LullError as error:
            problems.append(f"{prompt.path}: not loaded: {error}; rename it")
    return problems


def _invoke(skill: Skill, args: str) -> str:
    return f'<skill name="{skill.name}" folder="{skill.path.parent}">\n{skill.body()}\n</skill>\n\n{args}'.strip()
