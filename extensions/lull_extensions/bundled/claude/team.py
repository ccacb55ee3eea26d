"""Starts the hooks, rules and servers of a Claude Code set-up with the session, and answers `/hooks`."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

from lull import AddedRules, CommandContext, Context, ExtensionAPI, LullError, SessionStart, counted, escape_name

from .consent import Consent
from .decisions import Decisions
from .hook_config import TOOL_EVENTS, Hook
from .places import Place
from .plugins import mcp_files
from .runner import HookRunner
from .session_hooks import SessionHooks
from .survey import Survey
from .tool_hooks import ToolHooks


class TeamSetUp:
    """The hooks, rules and servers of one load. The files are read again at the next reload."""

    def __init__(self, pi: ExtensionAPI, places: Sequence[Place]) -> None:
        self._pi = pi
        self._places = places
        self._survey = Survey.of(places)
        _, data_folder = pi.lull_dirs
        self._decisions = Decisions(data_folder)
        self._consent = Consent(pi, self._survey.hooks, self._decisions)
        self._runner = HookRunner(pi, self._consent.allowed)
        self._has_started = False
        self._session_hooks: SessionHooks | None = None

        events = {hook.event for hook in self._survey.hooks}
        if events:
            self._session_hooks = SessionHooks(pi, self._runner, events)
            if not events.isdisjoint([*TOOL_EVENTS, "Notification"]):
                ToolHooks(pi, self._runner, self._session_hooks.stop_run)

    async def start(self, event: SessionStart, ctx: Context) -> None:
        """Handle `session_start`."""
        if not self._has_started:
            self._has_started = True
            self._report(ctx)
            await self._hand_over()
        if self._session_hooks:
            self._session_hooks.on_start(event, ctx)

    async def hooks_command(self, args: str, ctx: CommandContext) -> str:
        """Handle `/hooks`."""
        decidable = [hook for hook in self._survey.hooks if hook.place.owner in ("user", "project")]
        if args == "allow":
            ctx.require_scope("admin", "/hooks allow")
            self._consent.decide(decidable, True)
        elif args == "review":
            ctx.require_scope("admin", "/hooks review")
            if not ctx.has_ui:
                raise LullError("/hooks review needs someone to ask; use /hooks allow")
            await self._consent.ask(decidable, "hook")
        elif args:
            raise LullError("usage: /hooks [allow|review]")
        return self._describe(ctx)

    def _report(self, ctx: Context) -> None:
        """Show the mistakes at each start, and what is not supported only the first time."""
        for problem in self._survey.problems:
            ctx.ui.notify(problem, "warning")
        notes = self._decisions.not_yet_shown(self._survey.unsupported)
        if notes:
            ctx.ui.notify("\n".join([*notes, "This is said once; /hooks and lull doctor repeat it."]), "warning")
            with suppress(OSError, LullError):  # then they are told again
                self._decisions.mark_shown(notes)

    async def _hand_over(self) -> None:
        """Give the rules and the plugins' servers to the extensions that deal with those."""
        for file, rules in self._survey.rules.items():
            added = AddedRules(source=str(file), deny=rules["deny"], ask=rules["ask"])
            await self._pi.events.emit("permissions:add", added)
        for place in self._places:
            if place.plugin:
                for servers in mcp_files(place):
                    await self._pi.events.emit("mcp:add_file", servers)

    def _describe(self, ctx: Context) -> str:
        hooks = self._survey.hooks
        lines = [counted(len(hooks), "hook") + "."]
        if not hooks:
            lines = [f"No hooks. Yours go in {self._pi.config_dir / 'hooks.json'}, and a project's in .claude/."]
        for file, group in groupby(hooks, lambda hook: hook.file):
            lines.append(str(file))
            for hook in group:
                lines.append(f"  {escape_name(hook.trigger)}: {escape_name(hook.command_line)}")
                lines.append(f"    {self._state(hook)}")
        if not ctx.project_trusted:
            lines.append("A project's own hooks are read once you trust it: /trust.")
        return "\n".join([*lines, *self._survey.problems, *self._survey.unsupported])

    def _state(self, hook: Hook) -> str:
        may_run = self._consent.may_run(hook)
        if may_run:
            return self._runner.last_results.get(hook, "has not run yet")
        if hook.place.plugin:
            return "off, with its plugin"
        why = "new or changed" if may_run is None else "you said no"
        return f"off ({why}); /hooks review asks again"
