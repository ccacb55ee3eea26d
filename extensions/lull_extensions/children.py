"""Child sessions: their own conversation, under the rules of their parent."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace

from lull_extensions.binding import Binding
from lull_extensions.calling import STOP_GRACE
from lull_extensions.extension import Extension
from lull_extensions.registry import Registry
from lull_runtime.agent.admissions import Send
from lull_runtime.agent.bus import Hooks
from lull_runtime.agent.children import ChildOptions, open_child_runtime
from lull_runtime.agent.run_result import RunResult
from lull_runtime.agent.runtime import Runtime
from lull_runtime.events import Notice, Origin


class ChildSession:
    """A subagent's session, as `ctx.child_session()` yields it. `session` reads its conversation."""

    def __init__(self, runtime: Runtime, registry: Registry, extension: Extension) -> None:
        self._runtime = runtime
        self._registry = registry
        self._extension = extension
        self.session = runtime.session

    async def prompt(self, text: str) -> RunResult:
        """Run `text` until the child has settled."""
        await self._registry.until_ready(self._extension)
        send = Send(text, Origin(self._extension.id, "user_message"), "follow_up")
        return await self._runtime.result_of(self._runtime.admissions.send(send))

    async def steer(self, text: str) -> None:
        """Give a child that is at work `text` before its next step. The `prompt` under way waits for the answer."""
        send = Send(text, Origin(self._extension.id, "user_message"), "steer", wake=True)
        await self._runtime.admissions.send(send)

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        """Call `listener` with each of the child's notices. Returns a function that stops that."""
        return self._runtime.listen(listener)

    def abort(self) -> None:
        """Stop the child's work, and leave the parent's alone."""
        self._runtime.abort()


@asynccontextmanager
async def open_child(
    parent: Binding, extension: Extension, options: ChildOptions, model: str | None, name: str | None, agent: str | None
) -> AsyncIterator[ChildSession]:
    """Open a child of the parent's session, with the extensions' gates and filters attached."""
    runtime = parent.runtime
    chosen = await runtime.catalog.resolve(model) if model else runtime.require_model()
    if options.instructions:
        instructions = await runtime.admissions.filter(options.instructions, Origin(extension.id, "run_context"))
        options = replace(options, instructions=instructions)
    with ExitStack() as on_exit:

        def attach(child: Runtime) -> Hooks:
            binding = parent.open_child(child, name or extension.id, agent)
            runtime.changed()
            on_exit.callback(runtime.changed)
            on_exit.callback(parent.open_children.remove, binding)
            return parent.make_hooks(binding)

        async with open_child_runtime(runtime, chosen, options, hooks=attach, grace=STOP_GRACE) as child:
            yield ChildSession(child, parent.registry, extension)
