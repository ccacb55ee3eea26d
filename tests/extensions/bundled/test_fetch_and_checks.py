"""`web_fetch`, a project's checks, and what guards a patch."""

import asyncio
import json
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lull.testing import ScriptedDialogs, call, open_agent, say
from lull_extensions.bundled.web_fetch import fetching
from support.agents import write
from support.outside import eventually


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path in ("/endless", "/slow", "/deep", "/links", "/huge"):
            with suppress(OSError):  # the client leaves at its limit
                self.odd_page()
            return
        target = "/loop" if self.path == "/loop" else self.path.partition("?to=")[2]
        self.send_response(302 if target else 200)
        self.send_header("Location", target)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        if not target:
            self.wfile.write(b"<h1>Title</h1><script>hidden</script><p>" + b"word " * 3000 + b"end</p>")

    def odd_page(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        while self.path == "/endless":
            self.wfile.write(b"x" * 100_000)
        if self.path == "/slow":
            self.rfile.read(1)
        if self.path == "/deep":
            self.wfile.write(b"<div>" * 1000 + b"bottom")
        if self.path == "/huge":
            self.wfile.write(b"<p><b>word</b></p>" * 280_000)
        if self.path == "/links":
            self.wfile.write(b'<title>T</title><a href="api/x">X</a>')

    def log_message(self, *args):
        pass


@contextmanager
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}", server.asked
        finally:
            server.shutdown()


def processes_with(argument):
    listed = subprocess.run(["ps", "-Aww", "-o", "args="], capture_output=True, text=True).stdout
    return [line for line in listed.splitlines() if argument in line]


async def result_of(agent, name, **args):
    agent.model.script(call(name, **args), say("Done."))
    await agent.prompt("go")
    return agent.sent()[-1]


async def test_a_host_is_asked_about_once_and_a_redirect_to_another_again():
    with site() as (host, _), site() as (other, asked_of_other):
        user = ScriptedDialogs(f"Allow for this session: {host}", None)
        async with open_agent(discover_extensions=True, permissions="auto", dialogs=user) as agent:
            page = await result_of(agent, "web_fetch", url=f"http://{host}/")
            assert page.startswith("# Title\n\nword")
            assert page.endswith("Continue with part=2.]")
            assert (await result_of(agent, "web_fetch", url=f"http://{host}/", part=2)).endswith("end")
            assert "10 redirects" in await result_of(agent, "web_fetch", url=f"http://{host}/loop")
            assert "not run" in await result_of(agent, "web_fetch", url=f"http://{host}/?to=http://{other}/")
        assert asked_of_other == []


async def test_odd_pages_are_read_and_endless_ones_meet_the_limits(monkeypatch):
    with site() as (host, _):
        async with open_agent(discover_extensions=True, permissions="all") as agent:
            assert await result_of(agent, "web_fetch", url=f"http://{host}/deep") == "bottom"
            assert await result_of(agent, "web_fetch", url=f"http://{host}/links") == f"T\n\n[X](http://{host}/api/x)"
            assert "larger than 5 MB" in await result_of(agent, "web_fetch", url=f"http://{host}/endless")
            monkeypatch.setattr(fetching, "_SECONDS", 0.1)
            assert "not fetched within 0.1 s" in await result_of(agent, "web_fetch", url=f"http://{host}/slow")


async def test_converting_a_huge_page_ends_with_an_abort_and_at_its_limit(monkeypatch):
    with site() as (host, _):
        async with open_agent(discover_extensions=True, permissions="all") as agent:
            address = f"http://{host}/huge"
            agent.model.script(call("web_fetch", url=address))
            run = asyncio.create_task(agent.prompt("go"))
            assert (await agent.seen("tool_execution_update")).delta == "Converting 5 MB of HTML.\n"
            await eventually(lambda: processes_with(address))
            agent.session.abort()
            await run
            await eventually(lambda: not processes_with(address))

            monkeypatch.setattr(fetching, "_CONVERSION_SECONDS", 0.1)
            agent.model.script(call("web_fetch", url=address), say("Done."))
            await agent.prompt("again")
            assert "not converted within 0.1 s" in agent.sent()[-1]


async def test_a_denied_host_and_a_local_file_are_not_reached_even_by_a_redirect(tmp_path):
    with site() as (host, _), site() as (denied, asked_of_denied):
        write(tmp_path / "home/settings.toml", f'[extensions.permissions]\ndeny = ["web_fetch({denied})"]')
        async with open_agent(folder=tmp_path, discover_extensions=True, permissions="all") as agent:
            for url in (f"http://{denied}/", f"HTTP://{host}@{denied}/", f"http://{host}/?to=//{denied}/"):
                assert "denies it" in await result_of(agent, "web_fetch", url=url)
            told = await result_of(agent, "web_fetch", url=f"http://{host}/?to=file://localhost{tmp_path}")
            assert "must start with http" in told
        assert asked_of_denied == []


async def test_a_formatters_rewrite_is_not_the_users_and_undo_takes_it_back(tmp_path):
    settings = '[extensions.checks]\nformat = {"*.txt" = "echo tidy >> {file}"}\ncheck = {"*.txt" = "echo bad; false"}'
    write(tmp_path / "project/.lull/settings.toml", settings)
    file = tmp_path / "project/a b.txt"
    write(file, "one\n")
    options = {"discover_extensions": True, "trust": True, "dialogs": ScriptedDialogs(True, True)}
    async with open_agent(folder=tmp_path, **options) as agent:
        await result_of(agent, "read", path=file.name)
        result = await result_of(agent, "edit", path=file.name, oldText="one", newText="two")
        assert "\nbad\n" in result
        assert "reformatted (+1 -0)" in result
        assert "Changed a b.txt" in await result_of(agent, "write", path=file.name, content="three\n")
        await agent.prompt("/undo")
        assert file.read_text() == "two\ntidy\n"
        await agent.prompt("/undo")
        assert file.read_text() == "one\n"


async def test_a_claude_hook_for_write_guards_a_patch(tmp_path):
    hook = {"matcher": "Write", "hooks": [{"type": "command", "command": "echo Guarded >&2; exit 2"}]}
    write(tmp_path / "project/.claude/settings.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    async with open_agent(folder=tmp_path, discover_extensions=True, trust=True, tools=["apply_patch"]) as agent:
        patch = "*** Begin Patch\n*** Add File: a\n+x\n*** End Patch"
        assert "Guarded" in await result_of(agent, "apply_patch", input=patch)
        assert not (agent.cwd / "a").exists()
