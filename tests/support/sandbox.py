"""A session whose commands run in the real sandbox, and loopback servers for them to try."""

import http.server
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache

import pytest

from lull.testing import call, say
from support.agents import write


@cache
def why_no_sandbox():
    if sys.platform != "linux" or not (shutil.which("bwrap") and shutil.which("nsenter")):
        return "the sandbox's tests need Linux with bubblewrap and nsenter"
    trial = ["bwrap", "--unshare-user", "--unshare-net", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc"]
    tried = subprocess.run([*trial, "true"], capture_output=True, text=True)
    return f"bubblewrap does not work here: {tried.stderr.strip()}" if tried.returncode else None


@pytest.fixture
def sandboxed(start):
    """Opens an agent in the mode `auto`, or skips the test."""
    if why_no_sandbox():
        pytest.skip(why_no_sandbox())

    async def opened(*extensions, **options):
        return await start(*extensions, **{"permissions": "auto", "discover_extensions": True} | options)

    return opened


async def use(agent, tool, **args):
    """Have the model make one call, and return what it is told."""
    agent.model.script(call(tool, **args), say("Done."))
    await agent.prompt("go")
    return agent.sent()[-1]


async def bash(agent, command, **args):
    return await use(agent, "bash", command=command, **args)


async def script(agent, text):
    """Run text from a file, so that it is the sandbox that judges it and not a rule."""
    write(agent.cwd / "job.sh", text)
    return await bash(agent, "bash job.sh")


@contextmanager
def web_server():
    """A loopback server that answers "served". It can stand in for a proxy, as it takes any address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers.get("Proxy-Authorization")))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"served")

        def do_CONNECT(self):
            server.requests.append((self.path, self.headers.get("Proxy-Authorization")))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
