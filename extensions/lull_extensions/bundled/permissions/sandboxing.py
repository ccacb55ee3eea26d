"""The policy's dealings with the sandbox, rewind and plan mode, which are other extensions and may be off."""

import asyncio
import os
from pathlib import Path

from lull import (
    CheckpointCoverage,
    Confinement,
    Context,
    ExtensionAPI,
    PlanStatus,
    SandboxPath,
    SandboxStatus,
    ToolCallEvent,
    with_patch_path,
)

from .destroying import Losses
from .guards import Guards
from .places import Target
from .read_only import MAX_PATHS, read_only_paths
from .rules import Rules


class Sandboxing:
    """Finds out whether a command can run in the sandbox unasked, and what must be hidden from it there."""

    def __init__(self, pi: ExtensionAPI, guards: Guards, rules: Rules, root: Path) -> None:
        self._pi = pi
        self._guards = guards
        self._rules = rules
        self._root = root
        self._reported_rules: set[str] = set()  # of which the user knows that they cover too much
        self._temporary_files: set[Path] = set()  # the real places that `real_place` has returned

    async def is_working(self) -> bool:
        """Whether there is a sandbox that has passed its probe."""
        status = SandboxStatus()
        await self._pi.events.emit("sandbox:status", status)
        return status.working

    async def is_planning(self) -> bool:
        """Whether plan mode is on. It sees to it that a command changes nothing."""
        status = PlanStatus(active=False)
        await self._pi.events.emit("plan:status", status)
        return status["active"]

    async def confinement(self, ctx: Context) -> Confinement:
        """What to demand for a command. Hidden and read-only files are looked for once in a run."""
        found = ctx.run.data if ctx.run else {}
        if "confinement" not in found:
            found["confinement"], cut_short = await asyncio.to_thread(self._work_out_confinement)
            self._report_rules(cut_short)
        confinement: Confinement = found["confinement"]
        return confinement

    async def real_place(self, path: Path, *, changes: bool) -> Path | None:
        """Where the file is that commands see at `path`, if that is in the sandbox's own `/tmp`."""
        if path in self._temporary_files:
            return path
        if not path.is_relative_to("/tmp") or path.is_relative_to(self._root):
            return None
        query = SandboxPath(path, changes=changes)
        await self._pi.events.emit("sandbox:path", query)
        if query.outside:
            self._temporary_files.add(query.outside)
        return query.outside

    async def why_beyond_undo(self, losses: Losses) -> str | None:
        """What `/undo` could not restore of what a command destroys, if anything."""
        if losses.beyond_undo or not (losses.files or losses.discards_changes):
            return losses.beyond_undo
        coverage = CheckpointCoverage(self._root, losses.files)
        await self._pi.events.emit("rewind:coverage", coverage)
        if not coverage.enabled:
            return "It deletes or overwrites files, and checkpoints are off, so /undo cannot restore them."
        if coverage.uncovered:
            lost = Target.of_path(coverage.uncovered[0])
            name = self._guards.short_path(lost)
            if os.path.isdir(lost.real):
                return f"/undo cannot restore all that is in {name}."
            return f"/undo cannot restore {name}."
        return None

    def _work_out_confinement(self) -> tuple[Confinement, list[str]]:
        """Look at the disk. Returns the confinement, and the rules that it does not carry out in full."""
        read_only = read_only_paths(self._rules, self._root)
        confinement = Confinement(
            is_hidden=self._guards.is_hidden,
            hidden_paths=self._guards.hidden_paths(),
            root=self._root,
            read_only_paths=tuple(read_only.reasons.items()),
        )
        return confinement, read_only.cut_short

    def _report_rules(self, cut_short: list[str]) -> None:
        for text in cut_short:
            if text not in self._reported_rules:
                self._reported_rules.add(text)
                problem = f"{text} covers more than {MAX_PATHS} paths, and the sandbox keeps only that many read-only."
                self._pi.context.ui.notify(f"The rule {problem} A rule for their folder covers them all.", "warning")


def redirect(event: ToolCallEvent, path: str, real: Path) -> None:
    """Make a file tool's call name `real` where it names `path`."""
    if event.name == "apply_patch":
        event.args["input"] = with_patch_path(event.args["input"], path, str(real))
    else:
        event.args["path"] = str(real)
