"""Runs the project's own formatter and check on each file that a tool has changed."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from lull import Context, ExtensionAPI, ToolResultEvent, path_matcher, resolve_path

_KEPT_LINES = 40


@dataclass
class CheckSettings:
    """The table `[extensions.checks]`."""

    format: dict[str, str] = field(default_factory=dict)  # a command for each glob
    check: dict[str, str] = field(default_factory=dict)
    timeout: float = 10  # seconds for each command


def setup(pi: ExtensionAPI) -> None:
    """Follow the results of tools, if any command is set."""
    settings = pi.register_settings(CheckSettings)
    commands = [*settings.format.items(), *settings.check.items()]

    async def check_written_files(event: ToolResultEvent, ctx: Context) -> None:
        tool = pi.tool(event.name)
        if event.is_error or tool is None or tool.read_only:
            return
        for spelled in tool.written_paths(event.args) or ():
            path = resolve_path(ctx.cwd, spelled)
            for glob, command in commands:
                if path.is_file() and _matches(glob, path, ctx.work_root.resolve()):
                    event.text += await _run(command, path, settings.timeout, ctx)

    if commands:
        pi.on("tool_result", check_written_files)


def _matches(glob: str, path: Path, root: Path) -> bool:
    if not path.is_relative_to(root):
        return False
    anywhere = "" if "/" in glob else "**/"
    return path_matcher(anywhere + glob.removeprefix("./"), braces=True)(str(path.relative_to(root)))


async def _run(template: str, path: Path, timeout: float, ctx: Context) -> str:
    """Run the command as the model's are: judged, confined and recorded for undo. Returns what the model is told."""
    command = template.replace("{file}", shlex.quote(str(path)))
    if ctx.cwd.resolve() != ctx.work_root.resolve():
        command = f"cd {shlex.quote(str(ctx.work_root))} && {command}"
    result = await ctx.call_tool("bash", {"command": command, "timeout": timeout})
    if not result.is_error:
        return ""
    lines = result.text.split("\n")
    if len(lines) > _KEPT_LINES:
        lines[_KEPT_LINES - 2 : -2] = ["[…]"]
    return f"\nThe change is saved, but the project's `{template}` did not pass for {path.name}:\n" + "\n".join(lines)
