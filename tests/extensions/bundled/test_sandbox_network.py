"""What a command in the real sandbox can reach. Names under .test go to the user's proxy, a loopback server."""

import asyncio
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull.testing import ScriptedDialogs, call, say
from lull_extensions.bundled.sandbox.access import FOR_PROJECT, FOR_SESSION, NO, NO_AND_STOP
from lull_extensions.bundled.sandbox.backend import Layout
from lull_extensions.bundled.sandbox.proxy import ProxyRequest
from lull_extensions.bundled.sandbox.seatbelt import profile
from support.agents import write
from support.sandbox import bash, sandboxed, script, use, web_server

__all__ = ["sandboxed"]

FETCH = """
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url).read().decode())
    except OSError as error:
        sys.exit(f"failed: {error}")
"""


@pytest.fixture
def server():
    with web_server() as started:
        yield started


@pytest.fixture
def users_proxy(server, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{server.port}")
    return server


async def fetch(agent, *urls, program="fetch"):
    write(agent.cwd / program, FETCH)
    return await bash(agent, f"{sys.executable} -S {program} {' '.join(urls)}")


async def test_a_host_asks_once_and_goes_through_the_users_proxy(sandboxed, users_proxy):
    dialogs = ScriptedDialogs(FOR_SESSION)
    agent = await sandboxed(dialogs=dialogs)

    assert await fetch(agent, "http://docs.test/a", "http://DOCS.test/b") == "served\nserved"
    tunnel = r"exec 3<>/dev/tcp/127.0.0.1/${https_proxy##*:}; printf 'CONNECT docs.test:443 HTTP/1.1\r\n\r\nhi\n' >&3"
    assert (await script(agent, f"{tunnel}; tail -n 1 <&3")) == "HI"
    assert dialogs.asked == ["Let fetch reach docs.test?"]
    assert users_proxy.requests[0] == ("http://docs.test/a", "Basic bWU6cEBzcw==")
    assert users_proxy.requests[2][0] == "docs.test:443"


@pytest.mark.parametrize("command", ["/permissions all", "/sandbox allow docs.test"])
async def test_a_command_that_answers_an_open_question_closes_it(sandboxed, users_proxy, command):
    class NeverAnswering(ScriptedDialogs):
        async def select(self, title, options):
            asked.set()
            await asyncio.Future()

    asked = asyncio.Event()
    agent = await sandboxed(dialogs=NeverAnswering())
    fetching = asyncio.create_task(fetch(agent, "http://docs.test/"))
    await asked.wait()
    await agent.session.submit(command)

    await fetching
    assert "served" in agent.sent()


async def test_a_host_can_be_refused_together_with_the_rest_of_the_run(sandboxed, users_proxy):
    agent = await sandboxed(dialogs=ScriptedDialogs(NO_AND_STOP))
    await fetch(agent, "http://docs.test/")

    assert len(agent.requests) == 1
    assert users_proxy.requests == []


async def test_a_refused_host_is_not_reached_and_not_asked_about_again(sandboxed, users_proxy):
    dialogs = ScriptedDialogs(NO)
    agent = await sandboxed(dialogs=dialogs)
    await fetch(agent, "http://docs.test/")
    told = await fetch(agent, "http://docs.test/")

    assert "The user has not allowed docs.test" in told
    assert len(dialogs.asked) == 1
    assert users_proxy.requests == []


async def test_with_nobody_to_ask_only_the_settings_allow(sandboxed, users_proxy, tmp_path):
    write(tmp_path / "home/settings.toml", '[extensions.sandbox]\nallow = ["*.Docs.test"]\n')
    told = await fetch(await sandboxed(), "http://api.docs.test/", "http://other.test/")

    assert "served" in told
    assert 'allow = ["other.test"]' in told
    assert len(users_proxy.requests) == 1


async def test_a_background_command_is_not_blamed_for_what_another_was_refused(sandboxed, users_proxy):
    agent = await sandboxed()
    await use(agent, "bash_background", command="until [ -e go ]; do sleep 0.01; done; echo over")
    assert "other.test is not allowed" in await fetch(agent, "http://other.test/")
    agent.model.script(say("Noted."))
    (agent.cwd / "go").touch()
    await agent.seen("agent_end", 3)
    assert agent.sent()[-1].endswith("Its last lines:\n\n```\nover\n```")


async def test_the_settings_take_addresses_as_users_write_them(sandboxed, users_proxy, tmp_path):
    allowed = f'["https://Docs.test/page", " 127.0.0.1:{users_proxy.port}", "5432"]'
    write(tmp_path / "home/settings.toml", f'[extensions.sandbox]\nallow = {allowed}\nwritable = ["gone"]\n')
    agent = await sandboxed()

    assert await fetch(agent, "http://docs.test/", f"http://localhost:{users_proxy.port}/") == "served\nserved"
    assert any('"5432" is no host' in notice for notice in agent.notices)
    assert any("gone does not exist" in notice for notice in agent.notices)


async def test_an_install_takes_one_question_which_the_project_remembers(sandboxed, users_proxy):
    dialogs = ScriptedDialogs(FOR_PROJECT, NO, NO)
    agent = await sandboxed(dialogs=dialogs)
    await fetch(agent, "http://index.test/", "http://files.test/", program="pip")
    assert dialogs.asked == ["Let pip reach index.test, and the hosts that it downloads from?"]

    await agent.reopen()
    await fetch(agent, "http://index.test/", "http://files.test/", "http://other.test/")
    assert dialogs.asked[1:] == ["Let fetch reach other.test?"]
    assert len(users_proxy.requests) == 4
    assert sorted(path.name for path in agent.cwd.iterdir()) == ["fetch", "pip"]

    await agent.prompt("/sandbox forget")
    assert "not allowed index.test" in await fetch(agent, "http://index.test/")


async def test_hosts_stored_in_the_first_format_are_read(sandboxed, users_proxy):
    agent = await sandboxed()
    await agent.prompt("/sandbox allow https://docs.test/page")
    (stored,) = agent.home.rglob("hosts/*.json")
    assert '"docs.test"' in stored.read_text()
    shutil.copy(Path(__file__).with_name("sandbox-hosts-v1.json"), stored)
    await agent.reopen()
    assert await fetch(agent, "http://index.test/") == "served"

    stored.write_text("{")
    await agent.reopen()
    assert "not allowed" in await fetch(agent, "http://index.test/")
    assert any("is damaged" in notice for notice in agent.notices)


@pytest.mark.parametrize("answers", [None, [NO], [FOR_SESSION]], ids=["nobody", "no", "yes"])
async def test_a_server_of_the_hosts_is_reached_only_if_allowed(sandboxed, server, answers):
    dialogs = ScriptedDialogs(*answers) if answers else None
    agent = await sandboxed(dialogs=dialogs)
    told = [await fetch(agent, f"http://127.0.0.1:{server.port}/") for _ in range(2)]

    if answers == [FOR_SESSION]:
        assert told == ["served", "served"]
    else:
        assert server.requests == []
        assert [f"localhost:{server.port}" in text for text in told] == [True, True]
    if dialogs:
        assert dialogs.asked == [f"Let fetch reach localhost:{server.port}, a server outside the sandbox?"]


async def test_a_dev_server_is_reached_by_later_commands_and_from_the_host(sandboxed):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    dialogs = ScriptedDialogs()
    agent = await sandboxed(dialogs=dialogs)
    write(agent.cwd / "page", "hello")
    write(agent.cwd / "wait.sh", f"until (: <>/dev/tcp/127.0.0.1/{port}) 2>&-; do sleep 0.05; done")
    serve = f"{sys.executable} -S -m http.server -b 127.0.0.1 {port} >log 2>&1 & echo $! >pid"
    await bash(agent, f"{serve}; bash wait.sh", timeout=20)

    assert await fetch(agent, f"http://localhost:{port}/page") == "hello"
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /page HTTP/1.0\r\n\r\n")
    assert (await reader.read()).endswith(b"hello")
    writer.close()
    await bash(agent, "kill $(cat pid); while kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    assert dialogs.asked == []


async def test_an_abort_withdraws_the_question(sandboxed, users_proxy):
    asked = asyncio.Event()
    withdrawn = asyncio.Event()

    class Waiting(ScriptedDialogs):
        async def select(self, title, options):
            asked.set()
            try:
                await asyncio.Event().wait()
            finally:
                withdrawn.set()

    agent = await sandboxed(dialogs=Waiting())
    write(agent.cwd / "fetch", FETCH)
    agent.model.script(call("bash", command=f"{sys.executable} -S fetch http://docs.test/"))
    await agent.session.submit("go")
    await asked.wait()
    agent.session.abort()
    await withdrawn.wait()
    assert users_proxy.requests == []


@given(
    st.sampled_from([b"", b"CONNECT ", b"GET http://"]), st.binary(max_size=20), st.sampled_from([b"", b" HTTP/1.1"])
)
def test_the_proxy_reads_a_request_or_refuses_it(start, middle, end):
    with suppress(ValueError):
        assert ProxyRequest.parse(start + middle + end + b"\r\n\r\n").destination.name.isprintable()


def test_the_seatbelt_profile_denies_after_it_allows_and_quotes_paths():
    project = Path('/srv/a "b"')
    layout = Layout(Path("/t"), writable=[project], guarded=[project / ".git/hooks"], hidden=[project / ".env"])
    assert profile(layout, [5432]).splitlines()[-5:] == [
        '(deny network-outbound (remote ip "localhost:5432"))',
        '(allow file-write* (subpath "/t"))',
        r'(allow file-write* (subpath "/srv/a \"b\""))',
        r'(deny file-write* (subpath "/srv/a \"b\"/.git/hooks"))',
        r'(deny file-read-data file-write* (subpath "/srv/a \"b\"/.env"))',
    ]
