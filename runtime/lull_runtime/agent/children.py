"""Opens the runtime of a child session: a conversation of its own that spends its parent's budget."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Hooks
from lull_runtime.agent.runtime import Runtime
from lull_runtime.errors import SetupError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Cost, Usage
from lull_runtime.models import Model
from lull_runtime.storage import recovery
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.message_format import encode_usage
from lull_runtime.storage.store import Store, children_folder
from lull_runtime.storage.totals import Totals
from lull_runtime.tools.types import Tool


@immutable
class ChildOptions:
    """How a child differs from its parent. The defaults keep it in memory, in the parent's folder, with its tools."""

    instructions: str | None = None
    tools: Iterable[str] | None = None
    max_steps: int | None = None
    cwd: Path | None = None
    stored: bool = False  # in a file, if the parent is
    resume: Path | Sequence[Entry] | None = None  # the file or the branch of an earlier child, to go on from
    background: bool = False  # the parent's abort does not reach it


@asynccontextmanager
async def open_child_runtime(
    parent: Runtime, model: Model, options: ChildOptions, *, hooks: Callable[[Runtime], Hooks], grace: float
) -> AsyncIterator[Runtime]:
    """Start a child. On leaving, stop it and store its usage in the parent.

    The instructions must have passed the filters already.
    """
    parent_id = parent.session.id
    cwd = (parent.cwd / (options.cwd or "")).resolve()
    if not cwd.is_dir():
        raise SetupError(f"{cwd} is not a folder, so no child session can work there")
    tools = _offered_tools(parent, options.tools)
    parent_file = parent.session.path if options.stored else None
    root = children_folder(parent_file) if parent_file else parent.paths.sessions
    store = Store(root, cwd, parent.redactor, persist=parent_file is not None)
    log = _open_log(store, options.resume)
    earlier = Totals().catch_up(log)  # of a resumed child, and in the parent already

    def create() -> Runtime:
        budget = Budget(options.max_steps, parent=parent.budget)
        return Runtime(cwd, parent.paths, parent.catalog, parent.redactor, store, log, budget, tools=tools)

    child = parent.loop.clean_context().run(create)
    child.system = _system_prompt(parent, cwd, options.instructions)
    child.toolbox.resolvers = parent.toolbox.resolvers
    child.context_files.known = parent.context_files.known
    child.selection.set(model, parent.selection.thinking)
    child.commands.wrapper = parent.commands.wrapper
    child.set_hooks(hooks(child))
    child.loop.clean_context().run(child.start, None if options.background else parent)

    async def close() -> None:
        await child.stop(grace)
        await child.close()
        spent = child.session.totals()
        if spent.requests > earlier.requests and parent.session.id == parent_id:
            body = {"type": "usage", "kind": "child_session", "provider": model.provider, "model": model.id}
            parent.append(body | {"usage": encode_usage(_usage_since(earlier, spent))}, happened=True)

    try:
        yield child
    finally:
        await asyncio.shield(parent.loop.spawn(close()))


def _usage_since(earlier: Totals, now: Totals) -> Usage:
    return Usage(
        now.input - earlier.input,
        now.output - earlier.output,
        now.cache_read - earlier.cache_read,
        now.cache_write - earlier.cache_write,
        None if now.unpriced > earlier.unpriced else Cost(total=now.cost - earlier.cost),
    )


def _offered_tools(parent: Runtime, wanted: Iterable[str] | None) -> list[Tool]:
    active = parent.toolbox.active
    if wanted is None:
        return active
    names = parent.toolbox.require(wanted)
    return [tool for tool in active if tool.name in names or tool.behind in names]


def _open_log(store: Store, resume: Path | Sequence[Entry] | None) -> SessionLog:
    if resume is None:
        return store.create()
    if not isinstance(resume, Path):
        log = store.create(Entry(dict(entry.data)) for entry in resume)
    elif resume.resolve().is_relative_to(store.root):
        log = store.open(resume)
    else:  # the child of another session, such as the one that this was forked from
        log = store.fork(resume)
    recovery.recover(log)
    return log


def _system_prompt(parent: Runtime, cwd: Path, instructions: str | None) -> list[str]:
    parts = list(parent.system_in(cwd))
    if parts and cwd != parent.cwd:
        parts[0] = parts[0].replace(str(parent.cwd), str(cwd))  # it names the working folder
    if instructions:
        parts.append(instructions)
    return parts
