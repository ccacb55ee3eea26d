"""Runs the hooks that match an event, and keeps each one's last result."""

import asyncio
import json
import os
import re
import shutil
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from lull import Context, ExtensionAPI, LullError, format_duration, one_line, run_program_async

from .answers import Answer, failed, read_answer
from .hook_config import Hook
from .tool_names import ClaudeCall

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class HookRunner:
    """Runs hooks. `allowed()` gives those that may run, once the user has been asked about the new ones."""

    def __init__(self, pi: ExtensionAPI, allowed: Callable[[], Awaitable[list[Hook]]]) -> None:
        self.last_results: dict[Hook, str] = {}
        self._pi = pi
        self.allowed = allowed
        self._spent: set[tuple[str, Hook]] = set()  # the `once` hooks that have run, with their session's id

    async def fire(self, event: str, ctx: Context, names: Sequence[str] = (), **fields: object) -> Answer:
        """Run the event's hooks whose matcher takes one of `names`, with `fields` in their input."""
        hooks = [hook for hook in await self.allowed() if hook.event == event and hook.matches(names)]
        return await self._run_all(hooks, ctx, fields)

    async def fire_for_call(self, event: str, ctx: Context, call: ClaudeCall, **fields: object) -> Answer:
        """Run the event's hooks that apply to a tool call."""
        hooks = [hook for hook in await self.allowed() if hook.event == event and hook.applies_to(call)]
        return await self._run_all(hooks, ctx, {"tool_name": call.name, "tool_input": call.input, **fields})

    async def notify(self, kind: str, message: str) -> None:
        """Run the hooks that tell the user that Lull waits for them."""
        await self.fire("Notification", self._pi.context, [kind], notification_type=kind, message=message)

    async def _run_all(self, hooks: Sequence[Hook], ctx: Context, fields: dict[str, object]) -> Answer:
        """Run the hooks side by side, equal commands once, and combine their answers."""
        distinct: dict[object, Hook] = {}
        for hook in hooks:
            if (self._pi.context.session.id, hook) not in self._spent:
                distinct.setdefault((hook.command_line, self._project_dir(hook), hook.place.plugin), hook)

        awaited = []
        for hook in distinct.values():
            if hook.once:
                self._spent.add((self._pi.context.session.id, hook))
            given = _common_input(hook, ctx) | fields
            if hook.in_background:
                self._pi.spawn(self._run_in_background(hook, given))
            else:
                awaited.append(self._run(hook, given))
        combined = Answer()
        for answer in await asyncio.gather(*awaited):
            combined.add(answer)
        return combined

    async def _run_in_background(self, hook: Hook, given: dict[str, Any]) -> None:
        """Run a hook that nothing waits for. It can decide nothing, so the model gets its words at the next step."""
        answer = await self._run(hook, given)
        for text in [*answer.blocks, *answer.context]:
            await self._pi.send_message(text, deliver_as="steer", display=False)

    async def _run(self, hook: Hook, given: dict[str, Any]) -> Answer:
        ui = self._pi.context.ui
        started = time.monotonic()
        status_key = f"hook {id(given)}"
        if hook.status:
            ui.set_status(status_key, hook.status)
        try:
            answer = await self._execute(hook, given)
        finally:
            if hook.status:
                ui.set_status(status_key, None)
        self.last_results[hook] = f"{one_line(answer.summary(), 200)} ({format_duration(time.monotonic() - started)})"
        if answer.failure:
            ui.notify(f"{hook.file}: {hook.label} {one_line(answer.failure, 300)}", "warning")
        for message in answer.messages:
            ui.notify(message)
        return answer

    async def _execute(self, hook: Hook, given: dict[str, Any]) -> Answer:
        env = {**os.environ, "CLAUDE_PROJECT_DIR": self._project_dir(hook), **hook.place.variables}
        if hook.args is None:
            argv = [shutil.which("bash") or "sh", "-c", hook.command]
        else:
            argv = [_VARIABLE.sub(lambda name: env.get(name[1], name[0]), word) for word in (hook.command, *hook.args)]
        # Without spaces, as Claude Code writes it: some scripts search it as text.
        data = json.dumps(given, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "replace") + b"\n"
        cwd = hook.place.project or self._pi.context.cwd
        try:
            result = await run_program_async(argv, cwd=cwd, env=env, input=data, timeout=hook.timeout)
        except (OSError, ValueError, LullError) as error:
            return failed(hook, f"could not be started: {error}")
        return read_answer(hook, result)

    def _project_dir(self, hook: Hook) -> str:
        return str(hook.place.project or self._pi.context.project_root)


def _common_input(hook: Hook, ctx: Context) -> dict[str, Any]:
    top = ctx
    while top.parent:
        top = top.parent
    given = {
        "hook_event_name": hook.event,
        "session_id": top.session.id,
        "transcript_path": str(top.session.path or ""),
        "cwd": str(ctx.cwd),
    }
    if ctx.parent:
        given |= {"agent_id": ctx.session.id, "agent_type": ctx.agent or "general-purpose"}
    return given
