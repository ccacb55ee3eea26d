"""A connection may arrive in the very turn of the event loop in which Lull stops waiting for it."""

import asyncio
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest

from lull_extensions.bundled.sandbox import bubblewrap
from lull_tui.detach.listener import Listener

pytestmark = pytest.mark.parametrize("turns", range(4))


async def errors_of_stopping(waiting, address, turns):
    """Cancel the wait, and connect from one turn before that to two after. Returns what the loop reported."""
    errors = []
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: errors.append(context))
    task = asyncio.ensure_future(waiting)
    for _ in range(3):
        await asyncio.sleep(0)
    loop.call_soon(task.cancel)
    for _ in range(turns):
        await asyncio.sleep(0)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(address))
        await asyncio.wait([task])
    assert task.cancelled()
    return errors


async def test_a_sandbox_that_is_stopped_as_its_holder_connects_logs_no_error(tmp_path, monkeypatch, turns):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    holder = SimpleNamespace(exited=asyncio.Future())
    with socket.create_server("holder", family=socket.AF_UNIX) as server:
        assert await errors_of_stopping(bubblewrap._accept(server, holder), "holder", turns) == []


async def test_a_session_that_ends_as_a_terminal_attaches_logs_no_error(tmp_path, turns):
    with closing(Listener(tmp_path)) as listener:
        assert await errors_of_stopping(anext(listener.visitors()), listener.path, turns) == []
