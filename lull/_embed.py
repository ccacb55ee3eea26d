"""Runs a session inside any asyncio program."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from lull_extensions.loading.sources import Given
from lull_extensions.opening import create_session
from lull_extensions.options import Options, StrPath
from lull_extensions.session import Session
from lull_extensions.ui import Dialogs
from lull_runtime.events import Notice
from lull_runtime.models import Api, Model, Provider, ThinkingLevel


@asynccontextmanager
async def open_session(
    *,
    cwd: StrPath | None = None,
    home: StrPath | None = None,
    model: str | None = None,
    thinking: ThinkingLevel | None = None,
    base_url: str | None = None,
    api: Api | None = None,
    context_window: int | None = None,
    providers: Mapping[str, tuple[Provider, Sequence[Model]]] | None = None,
    session: StrPath | None = None,
    fork: StrPath | None = None,
    continue_last: bool = False,
    persist: bool = True,
    extensions: Sequence[Given] = (),
    discover_extensions: bool = True,
    strict: bool = True,
    tools: Sequence[str] | None = None,
    trust: bool | None = None,
    permissions: str | None = None,
    max_steps: int | None = None,
    max_cost: float | None = None,
    heartbeat: float | None = None,
    scopes: Sequence[str] = ("admin",),
    arguments: Sequence[str] = (),
    system_prompt: str | None = None,
    append_system_prompt: str | None = None,
    dialogs: Dialogs | None = None,
    on_event: Callable[[Notice], object] | None = None,
) -> AsyncIterator[Session]:
    """Open a session, and close it on the way out. The event loop, signals and `sys.stdout` are left alone."""
    # Dialogs, and someone to tell of a failed load: that is a front end with a person at it.
    interactive = dialogs is not None and not strict
    options = Options.from_names(locals())  # the parameters above are named after the options
    opened = await create_session(options, dialogs)
    try:
        if on_event:
            opened.listen(on_event)
        await opened.start()
        yield opened
    finally:
        await opened.close()
