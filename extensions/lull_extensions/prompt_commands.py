"""Makes slash commands of skills and prompt templates."""

import inspect
from collections.abc import Sequence
from dataclasses import replace

from lull_extensions.commands import RESERVED, Commands, make_command
from lull_extensions.context import CommandContext
from lull_extensions.extension import Extension, Function
from lull_runtime.agent.admissions import Admissions, Send
from lull_runtime.config.search_paths import Resources
from lull_runtime.config.skills import Skill
from lull_runtime.config.templates import Template
from lull_runtime.errors import LullError
from lull_runtime.events import Origin
from lull_runtime.immutable import immutable


@immutable
class _Prompt:
    """A skill or a template: a file whose text, with the arguments worked in, is sent as a prompt."""

    file: Skill | Template
    admissions: Admissions
    extension: Extension | None = None  # the one that registered its folder with `expand`
    expand: Function | None = None

    def names(self) -> list[str]:
        """The commands that send it."""
        if isinstance(self.file, Template):
            return [self.file.name]
        if self.expand:
            return [f"skill:{self.file.name}", self.file.name]
        return [f"skill:{self.file.name}"]

    async def send(self, args: str, context: CommandContext) -> None:
        """Handle the command."""
        text = await self._text(args, context)
        if context._turn:  # an extension queued it, so it is not something that the user typed
            await self.admissions.send(Send(text, Origin(None, "command"), "follow_up"))
        else:
            await self.admissions.typed(text, (), "steer")

    async def _text(self, args: str, context: CommandContext) -> str:
        file = self.file
        if self.expand is None:
            return file.as_prompt(file.body(), args) if isinstance(file, Skill) else file.expand(args)
        text = self.expand(file.path, args, context)
        if inspect.isawaitable(text):
            text = await text
        return file.as_prompt(text) if isinstance(file, Skill) else str(text)


def set_prompt_commands(
    commands: Commands, core: Extension, admissions: Admissions, resources: Resources, extensions: Sequence[Extension]
) -> list[str]:
    """Replace the commands of the earlier load. Returns a line for each file that could not become one."""
    commands.prompts = {}
    problems = []
    files: list[Skill | Template] = [*resources.templates, *resources.skills]
    for file in files:
        prompt = _as_prompt(file, admissions, extensions)
        owner = prompt.extension or core
        for name in prompt.names():
            # Its name was chosen for another program, whose commands differ from Lull's.
            if prompt.extension and _is_taken(name, commands):
                name = f"{owner.id}:{name}"
            try:
                if _is_taken(name, commands):
                    raise LullError(f"/{name} is a command already")
                command = make_command(
                    owner, name, prompt.send, file.description, ["write"], argument_hint=file.argument_hint
                )
                commands.prompts[name] = replace(
                    command, kind="skill" if isinstance(file, Skill) else "template", path=file.path
                )
            except LullError as error:
                problems.append(f"{file.path}: not loaded: {error}; rename it")
    return problems


def _is_taken(name: str, commands: Commands) -> bool:
    holder = commands.all.get(name)
    return name in RESERVED or (holder is not None and not holder.gives_way)


def _as_prompt(file: Skill | Template, admissions: Admissions, extensions: Sequence[Extension]) -> _Prompt:
    for extension in extensions:
        for folder in extension.resource_folders:
            if folder.expand and file.path.is_relative_to(folder.path):
                return _Prompt(file, admissions, extension, folder.expand)
    return _Prompt(file, admissions)
