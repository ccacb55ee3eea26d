"""An editor: the official SDK's client, against a real `lull --mode acp` process."""

import asyncio
import os
from contextlib import asynccontextmanager

import acp
from acp import schema
from support.command import LULL


class Editor:
    def __init__(self, project):
        self.project = project
        self.wire, self.asked, self.answers = [], [], []
        self._arrived = asyncio.Event()

    async def new(self, cwd=None, **more):
        return (await self.agent.new_session(cwd=str(cwd or self.project), **{"mcp_servers": []} | more)).session_id

    async def load(self, session):
        return await self.agent.load_session(cwd=str(self.project), session_id=session, mcp_servers=[])

    async def prompt(self, session, *blocks):
        prompt = [schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks]
        return (await self.agent.prompt(session_id=session, prompt=prompt)).stop_reason

    async def lull(self, method, session=None, **params):
        return await self.agent.ext_method(f"lull/{method}", ({"sessionId": session} if session else {}) | params)

    def sent(self, method):
        return [message["params"] for message in self.wire if message.get("method") == method]

    def updates(self, kind, session=None):
        found = [params["update"] for params in self.sent("session/update") if session in (None, params["sessionId"])]
        return [update for update in found if update["sessionUpdate"] == kind]

    def text(self, session=None, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session))

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                self._arrived.clear()
                await self._arrived.wait()

    def observe(self, event):
        if event.direction == "incoming":
            self.wire.append(event.message)
            self._arrived.set()

    async def session_update(self, **_):
        pass

    async def request_permission(self, tool_call, options, **_):
        self.asked.append((tool_call, options))
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, asyncio.Future):
            await answer
        chosen = next(option.option_id for option in options if answer in (option.kind, option.name))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    async def create_elicitation(self, message, mode, **_):
        self.asked.append(message)
        return schema.AcceptElicitationResponse(content={"answer": self.answers.pop(0)})


_MODELS = {
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "elicitation/create": schema.CreateFormSessionElicitationRequest,
}


@asynccontextmanager
async def open_editor(project, *flags, abilities=None):
    editor = Editor(project)
    spawning = acp.spawn_agent_process(
        editor,
        LULL,
        *["--mode", "acp", *map(str, flags)],
        env=os.environ,
        cwd=project,
        transport_kwargs={"stderr": None, "shutdown_timeout": 30},
        observers=[editor.observe],
        use_unstable_protocol=True,
    )
    async with spawning as (editor.agent, editor.process):
        abilities = schema.ClientCapabilities.model_validate(abilities or {})
        editor.hello = await editor.agent.initialize(protocol_version=1, client_capabilities=abilities)
        yield editor
    assert editor.process.returncode == 0
    # The SDK drops what it cannot read, so what comes through it unchanged is what fits the schema.
    for method, model in _MODELS.items():
        for params in editor.sent(method):
            assert model.model_validate(params).model_dump(mode="json", by_alias=True, exclude_unset=True) == params
