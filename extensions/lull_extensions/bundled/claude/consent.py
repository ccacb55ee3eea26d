"""Shows the user the hooks that are new or have changed, and says which hooks may run."""

import asyncio
from collections.abc import Sequence
from itertools import groupby

from lull import ExtensionAPI, LullError, counted, escape_name

from .decisions import Decisions
from .hook_config import Hook

RUN = "Run them"
DO_NOT_RUN = "Do not run them"


class Consent:
    """The user's say over hooks that they did not write for Lull."""

    def __init__(self, pi: ExtensionAPI, hooks: Sequence[Hook], decisions: Decisions) -> None:
        self._pi = pi
        self._hooks = hooks
        self._decisions = decisions
        self._asking = asyncio.Lock()
        self._has_asked = False

    def may_run(self, hook: Hook) -> bool | None:
        """Whether the hook may run; `None` if the user has yet to decide."""
        if hook.place.owner == "project" and self._pi.context.trusted_by_flag:
            return True
        if hook.place.plugin:
            return any(info.id == hook.place.plugin and info.state == "loaded" for info in self._pi.extensions())
        return self._decisions.may_run(hook)

    async def allowed(self) -> list[Hook]:
        """The hooks that may run. The first call asks about the new ones, and the others wait for the answer."""
        async with self._asking:
            if not self._has_asked:
                self._has_asked = True
                try:
                    await self.ask([hook for hook in self._hooks if self.may_run(hook) is None], "new or changed hook")
                finally:
                    self._name_those_left_out()
        return [hook for hook in self._hooks if self.may_run(hook)]

    async def ask(self, hooks: Sequence[Hook], noun: str) -> None:
        """Show the hooks, one folder at a time, and keep the answers. A dismissed question returns next time."""
        for folder, group in groupby(hooks, lambda hook: hook.place.folder):
            shown = list(group)
            lines = [f"Run {counted(len(shown), noun)}?", f"From {folder}. They run with your rights, unasked."]
            lines += [f"• {escape_name(hook.trigger)}: {escape_name(hook.command_line)}" for hook in shown]
            answer = await self._pi.context.ui.select("\n".join(lines), [DO_NOT_RUN, RUN])
            if answer:
                self.decide(shown, answer == RUN)

    def decide(self, hooks: Sequence[Hook], may_run: bool) -> None:
        """Keep an answer, for this run at least."""
        try:
            self._decisions.decide(hooks, may_run)
        except (OSError, LullError) as error:
            self._pi.context.ui.notify(f"Your answer holds for this run only, as it was not saved: {error}", "warning")

    def _name_those_left_out(self) -> None:
        """Someone who has said no needs no reminder, but an unattended run must show that a guard is off."""
        context = self._pi.context
        left_out = [hook for hook in self._hooks if not self.may_run(hook)]
        if context.has_ui:
            left_out = [hook for hook in left_out if self.may_run(hook) is None]
        for file, group in groupby(left_out, lambda hook: hook.file):
            hooks = list(group)
            way_out = "/hooks shows them, and /hooks allow runs them"
            if hooks[0].place.owner == "project":
                way_out += ", as --trust does for one run"
            text = f"{file}: {counted(len(hooks), 'hook')} will not run, as you have not allowed that; {way_out}."
            context.ui.notify(text, "warning")
