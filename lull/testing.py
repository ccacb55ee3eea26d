"""Test an extension against a real runtime, on a temporary folder, with a scripted model.

async with open_agent(setup) as agent:
    agent.model.script(call("my_tool", text="hi"), say("Done."))
    await agent.prompt("go")
    assert agent.requests[1].messages[-1].text == "HI"
"""

import asyncio
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import tomlkit

from lull._embed import open_session
from lull_extensions.api import ExtensionAPI
from lull_extensions.commands import KEPT_BY_BUNDLED
from lull_extensions.loading.sources import BUNDLED, Given
from lull_extensions.session import Session
from lull_extensions.subscriptions import event_class
from lull_extensions.ui import ApprovalAnswer, ApprovalRequest
from lull_runtime.agent.run_result import RunResult
from lull_runtime.errors import SetupError
from lull_runtime.events import ExtensionError, Notice, Notification
from lull_runtime.models import Request
from lull_runtime.providers.scripted import (
    ScriptedModel,
    Turn,
    call,
    fail,
    hang,
    overflow,
    overloaded,
    say,
    together,
)

__all__ = [
    "Agent",
    "ScriptedDialogs",
    "ScriptedModel",
    "Turn",
    "call",
    "fail",
    "hang",
    "open_agent",
    "overflow",
    "overloaded",
    "say",
    "together",
]

# Of the bundled extensions, which a test does not load.
_BUNDLED_TOOLS = {"handoff", "reload_runtime", "todo", "task"}


class ScriptedDialogs:
    """Gives each dialog the next answer, and records what was asked. An answer may be a future."""

    def __init__(self, *answers: object) -> None:
        self.answers = deque(answers)
        self.asked: list[Any] = []  # titles, screens and `ApprovalRequest`s
        self.editor_text = ""  # the prompt that the user is writing

    def set_editor_text(self, text: str) -> None:
        """Keep the text as `editor_text`."""
        self.editor_text = text

    async def confirm(self, title: str, message: str) -> bool:
        """Record the title, and answer yes if the next answer is true."""
        return bool(await self._answer(title))

    async def select(self, title: str, options: Sequence[str]) -> Any:
        """Record the title, and choose the next answer."""
        return await self._answer(title)

    async def input(self, title: str, placeholder: str) -> Any:
        """Record the title, and type the next answer."""
        return await self._answer(title)

    async def editor(self, title: str, text: str) -> Any:
        """Record the title, and replace the text with the next answer."""
        return await self._answer(title)

    async def custom(self, screen: Any) -> Any:
        """Record the screen, and dismiss it with the next answer."""
        return await self._answer(screen)

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer:
        """Record the request. Takes `True` for the first choice, a choice, `False` or an `ApprovalAnswer`."""
        answer = await self._answer(request)
        if isinstance(answer, ApprovalAnswer):
            return answer
        if answer is True:
            return ApprovalAnswer(request.choices[0])
        return ApprovalAnswer(answer or None)

    async def _answer(self, question: object) -> Any:
        self.asked.append(question)
        answer = self.answers.popleft() if self.answers else None
        return await answer if isinstance(answer, asyncio.Future) else answer


class Agent:
    """A session under test, with its scripted model and a record of what happened. `open_agent` makes one."""

    session: Session
    pi: ExtensionAPI  # of an extension named "test", which loads last

    def __init__(
        self, folder: Path, extensions: Sequence[Given], model: ScriptedModel, options: dict[str, Any]
    ) -> None:
        self.model = model
        self.cwd = folder / "project"
        self.home = folder / "home"
        self.events: list[Notice] = []
        self._options = {
            "discover_extensions": False,
            "permissions": "all",
            "cwd": self.cwd,
            "home": self.home,
        } | options
        self._extensions = [
            item if callable(item) or isinstance(item, tuple) else Path(item).absolute() for item in extensions
        ]
        self._open = AsyncExitStack()
        self._arrived = asyncio.Event()

    @property
    def requests(self) -> list[Request]:
        """What the model was sent."""
        return self.model.requests

    @property
    def errors(self) -> list[str]:
        """What extensions did wrong."""
        return [f"{event.extension}: {event.error}" for event in self.events if isinstance(event, ExtensionError)]

    @property
    def notices(self) -> list[str]:
        """What the user was told."""
        return [event.text for event in self.events if isinstance(event, Notification)]

    def sent(self, request: int = -1) -> list[str]:
        """The text of each message of a request; by default the last."""
        return [message.text for message in self.requests[request].messages]

    def stored(self) -> str:
        """The text of the current session's file."""
        path = self.session.path
        return path.read_text(encoding="utf-8") if path and path.exists() else ""

    async def prompt(self, text: str) -> RunResult:
        """Type a prompt or a command, and wait until the session is at rest."""
        return await self.session.prompt(text)

    async def idle(self) -> None:
        """Wait until no work and no idle callback is left."""
        await self.session.wait_for_idle()

    async def seen(self, name: str, count: int = 1) -> Any:
        """Wait for the event of that name with number `count`, counted from the start."""
        event_class(name)
        while True:
            found = [event for event in self.events if event.type == name]
            if len(found) >= count:
                return found[count - 1]
            self._arrived.clear()
            await self._arrived.wait()

    async def reopen(self, **options: Any) -> None:
        """Quit, and open the same session again as a new process would."""
        path = self.session.path if self.session.is_saved else None
        await self._open.aclose()
        await self._start(self._options | {"session": path} | options)

    async def _start(self, options: dict[str, Any]) -> None:
        def test(pi: ExtensionAPI) -> None:
            self.pi = pi

        def hear(event: Notice) -> None:
            self.events.append(event)
            self._arrived.set()

        info = self.model.info
        defaults: dict[str, Any] = {
            "model": info.name,
            "providers": {info.provider: (self.model, [info])},
            "on_event": hear,
        }
        extensions = [*options.pop("extensions", self._extensions), test]
        self.session = await self._open.enter_async_context(open_session(extensions=extensions, **defaults | options))
        self._refuse_bundled_names()

    def _refuse_bundled_names(self) -> None:
        """Fail as the extension would in Lull itself. One with a bundled extension's id takes its place there."""
        bundled_ids = {path.stem for path in BUNDLED.iterdir()}
        for extension in self.session.supervisor.loaded:
            if extension.id in bundled_ids or extension.source.kind != "given":
                continue
            commands = {command.name for command in self.session.commands() if command.extension == extension.id}
            taken = [f"/{name}" for name in commands & KEPT_BY_BUNDLED]
            taken += (extension.tools.keys() - extension.replacing) & _BUNDLED_TOOLS
            if taken:
                raise SetupError(f'{extension.id}: the name "{min(taken)}" is taken by a bundled extension; rename it')


@asynccontextmanager
async def open_agent(
    *extensions: Given,
    model: ScriptedModel | None = None,
    folder: Path | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> AsyncIterator[Agent]:
    """Open a real session on a temporary folder, with a scripted model.

    `extensions` are paths or `setup` functions; `options` are those of `lull.open_session`.
    Only the given extensions load, unless `discover_extensions=True`. `permissions` defaults to "all".
    `settings` is written as the `settings.toml` of the agent's own home.
    """
    if settings is not None and not isinstance(settings, Mapping):
        raise SetupError('settings must be a dict, such as {"extensions": {"ID": {"KEY": 1}}}')
    if settings is not None and "home" in options:
        raise SetupError("settings would overwrite the settings.toml in home; give only one of the two")
    # The thread of an aborted call may still be writing there.
    with tempfile.TemporaryDirectory(prefix="lull-test-", ignore_cleanup_errors=True) as scratch:
        agent = Agent((folder or Path(scratch)).resolve(), extensions, model or ScriptedModel(), options)
        agent.cwd.mkdir(parents=True, exist_ok=True)
        if settings is not None:
            agent.home.mkdir(exist_ok=True)
            (agent.home / "settings.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
        try:
            await agent._start(dict(agent._options))
            yield agent
        finally:
            await agent._open.aclose()
