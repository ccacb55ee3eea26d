"""Fixtures for tests of a real session with a scripted model, run with eager tasks off and, from 3.12 on, on."""

import asyncio
import json
import textwrap
from contextlib import AsyncExitStack

import pytest

from lull.testing import open_agent

TASKS = ["lazy", "eager"] if hasattr(asyncio, "eager_task_factory") else ["lazy"]


@pytest.fixture(params=TASKS)
async def start(request, tmp_path):
    """Opens an agent on this test's folder, and closes it afterwards."""
    if request.param == "eager":
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    async with AsyncExitStack() as stack:

        async def opened(*extensions, **options):
            return await stack.enter_async_context(open_agent(*extensions, **{"folder": tmp_path} | options))

        yield opened


@pytest.fixture
async def agent(start):
    return await start()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def rows(agent):
    return [json.loads(line) for line in agent.stored().split("\n") if line]


def on_disk(folder):
    """Every byte that Lull has written below `folder`."""
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


def types(agent, *wanted):
    return [event.type for event in agent.events if event.type in wanted]


async def forever(*_):
    await asyncio.Event().wait()


async def turns(count=50):
    """Lets everything run that can without waiting for anything."""
    for _ in range(count):
        await asyncio.sleep(0)


async def when_idle(agent, callback):
    return await agent.pi.run_when_idle(callback).result()


class Gate:
    """A tool or handler that waits until it is opened."""

    def __init__(self):
        self.reached, self._open = asyncio.Event(), asyncio.Event()

    async def wait(self, *_):
        self.reached.set()
        await self._open.wait()

    def open(self):
        self._open.set()

    def as_tool(self, pi, name="wait", **options):
        async def tool() -> str:
            await self.wait()
            return "waited"

        pi.register_tool(tool, name=name, **options)
        return self
