"""Uses a set-up that was made for Claude Code: its skills, commands, hooks, permission rules and plugins.

Where there is none, this file and `places.py` are all that is imported.
"""

import os
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from lull import CommandContext, Context, ExtensionAPI, LullError, PluginRequest, SessionStart

from .places import Place, find_places

if TYPE_CHECKING:
    from .team import TeamSetUp


def setup(pi: ExtensionAPI) -> None:
    """Add the skills and commands, register `/hooks`, and read the rest when the first session starts."""
    context = pi.context
    places = find_places(pi.config_dir, context.project_root, context.cwd, trusted=context.project_trusted)
    for place in places:
        _register_prompts(pi, place)

    def add_plugin(request: PluginRequest) -> None:
        """An installed plugin sends its own `pi`, so that its skills and commands load and unload with it."""
        from .plugins import plugin_place

        plugin = request["pi"]
        try:
            place = plugin_place(request["folder"], plugin.id, plugin.data_dir)
        except LullError as error:
            request["error"] = str(error)
            return
        request["error"] = None
        places.append(place)
        _register_prompts(plugin, place)

    pi.events.on("claude:plugin", add_plugin)

    @cache
    def team() -> "TeamSetUp":
        from .team import TeamSetUp

        return TeamSetUp(pi, places)

    @pi.on("session_start")
    async def start(event: SessionStart, ctx: Context) -> None:
        if places:
            await team().start(event, ctx)

    @pi.register_command("hooks", complete=lambda prefix: ["allow", "review"], argument_hint="[allow|review]")
    async def hooks(args: str, ctx: CommandContext) -> str:
        """List the hooks with their last results, or decide which may run"""
        return await team().hooks_command(args, ctx)


def _register_prompts(pi: ExtensionAPI, place: Place) -> None:
    expand = partial(_expand, place)
    for folder in filter(os.path.exists, place.skills):
        pi.register_resources("skills", folder, expand=expand)
    for folder in filter(os.path.exists, place.commands):
        pi.register_resources("prompts", folder, expand=expand)
    for folder in filter(os.path.exists, place.agents):
        pi.register_resources("agents", folder)


async def _expand(place: Place, path: Path, args: str, ctx: CommandContext) -> str:
    from .prompts import expand

    return await expand(place, path, args, ctx)
