"""Child sessions: their own conversation, under the rules of their parent."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from lull_extensions.calling import HANDLER_GRACE
from lull_extensions.context import SessionView
from lull_extensions.dispatch import Dispatcher
from lull_extensions.extension import Extension
from lull_runtime.agent.admissions import Send
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.run_result import RunResult, result_of
from lull_runtime.agent.runtime import Runtime
from lull_runtime.events import Notice, Origin
from lull_runtime.storage.entries import encode_usage
from lull_runtime.storage.store import Store
from lull_runtime.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from lull_extensions.host import Host

INHERITED = frozenset({"synthetic", "context", "before_provider_request", "tool_call", "tool_result"})


class ChildSession:
    def __init__(self, host: "Host", runtime: Runtime, extension: Extension) -> None:
        self._host = host
        self._runtime = runtime
        self._extension = extension
        self.session = SessionView(runtime)

    async def prompt(self, text: str) -> RunResult:
        """Run `text` until the child has settled."""
        await self._host.until_loaded(self._extension)
        send = Send(text, Origin(self._extension.id, "user_message"), "follow_up")
        return await result_of(self._runtime, self._runtime.admissions.send(send))

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        """Call `listener` with each of the child's notices. Returns a function that stops that."""
        return self._runtime.bus.listen(listener)

    def abort(self) -> None:
        self._runtime.driver.abort()


@asynccontextmanager
async def open_child(
    host: "Host",
    extension: Extension,
    instructions: str | None,
    tools: Iterable[str] | None,
    model: str | None,
    max_steps: int | None,
) -> AsyncIterator[ChildSession]:
    parent, parent_log = host.runtime, host.runtime.log
    chosen = await parent.catalog.resolve(model) if model else parent.require_model()
    if instructions:
        instructions = await parent.admissions.filter(instructions, Origin(extension.id, "run_context"))
    names = None if tools is None else parent.toolbox.require(tools)
    store = Store(parent.paths.sessions, parent.cwd, parent.redactor, persist=False)
    budget = Budget(max_steps, parent=parent.budget)
    parts = parent.cwd, parent.paths, parent.catalog, parent.redactor, store, store.create(), budget
    child = parent.bus.context.copy().run(Runtime, *parts)
    child.toolbox = Toolbox(tool for tool in parent.toolbox.active if names is None or tool.name in names)
    child.system = [*parent.system, *filter(None, [instructions])]
    child.selection.set(chosen, parent.selection.thinking)
    child.bus.hooks = Dispatcher(host, child, INHERITED)
    child.bus.context.copy().run(child.driver.start)
    parent.driver.children.add(child.driver)

    async def close() -> None:
        await child.driver.close(HANDLER_GRACE * 4)
        parent.driver.children.discard(child.driver)
        if (spent := child.totals()).requests and parent.log is parent_log:
            body = {"type": "usage", "kind": "child_session", "provider": chosen.provider, "model": chosen.id}
            parent_log.append(body | {"usage": encode_usage(spent.as_usage())}, happened=True)

    try:
        yield ChildSession(host, child, extension)
    finally:
        await asyncio.shield(asyncio.Task(close(), context=parent.bus.context.copy()))
