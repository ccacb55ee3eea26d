"""Opens the runtime of a child session: a conversation in memory that spends its parent's budget."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Hooks
from lull_runtime.agent.runtime import Runtime
from lull_runtime.models import Model
from lull_runtime.storage.entries import encode_usage
from lull_runtime.storage.store import Store


@asynccontextmanager
async def open_child_runtime(
    parent: Runtime,
    *,
    model: Model,
    instructions: str | None,
    tools: Iterable[str] | None,
    max_steps: int | None,
    hooks: Callable[[Runtime], Hooks],
    grace: float,
) -> AsyncIterator[Runtime]:
    """Start a child that the parent's abort reaches. On leaving, stop it and store its usage in the parent.

    `instructions` must have passed the filters already. `tools=None` offers all the parent's active tools.
    """
    parent_id = parent.session.id
    offered = parent.toolbox.active
    if tools is not None:
        names = parent.toolbox.require(tools)
        offered = [tool for tool in offered if tool.name in names or tool.behind in names]

    def create() -> Runtime:
        store = Store(parent.paths.sessions, parent.cwd, parent.redactor, persist=False)
        budget = Budget(max_steps, parent=parent.budget)
        return Runtime(
            parent.cwd, parent.paths, parent.catalog, parent.redactor, store, store.create(), budget, tools=offered
        )

    child = parent.loop.clean_context().run(create)
    child.system = [*parent.system, instructions] if instructions else list(parent.system)
    child.toolbox.resolvers = parent.toolbox.resolvers
    child.context_files.known = parent.context_files.known
    child.selection.set(model, parent.selection.thinking)
    child.commands.wrapper = parent.commands.wrapper
    child.set_hooks(hooks(child))
    child.loop.clean_context().run(child.start, parent)

    async def close() -> None:
        await child.stop(grace)
        await child.close()
        spent = child.session.totals()
        if spent.requests and parent.session.id == parent_id:
            body = {"type": "usage", "kind": "child_session", "provider": model.provider, "model": model.id}
            parent.append(body | {"usage": encode_usage(spent.as_usage())}, happened=True)

    try:
        yield child
    finally:
        await asyncio.shield(parent.loop.spawn(close()))
