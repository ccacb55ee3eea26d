"""The `_lull/...` methods, scopes, and what a client can get wrong."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

import acp
from acp import RequestError
from lull_runtime.messages import UserMessage
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.store import Store
from lull_runtime.system.paths import Paths
from support.command import events, launch, lull
from support.editor import open_editor
from support.servers import call, say

pytestmark = pytest.mark.process

COUNTER = """
from dataclasses import dataclass

@dataclass
class Count:
    n: int = 0

def setup(pi):
    pi.register_session_state("count", Count, project=lambda count: {"twice": count.n * 2})
    pi.register_ui({"id": "n", "kind": "badge", "text": "n={n}", "state": "count"})
"""
STATE = {"extension": "counter", "namespace": "count"}


@pytest.fixture
def flags(server, project):
    (project / "counter.py").write_text(COUNTER)
    return [*server.flags, "-e", "counter.py"]


async def refusal(request):
    with pytest.raises(RequestError) as caught:
        await request
    return caught.value.code, str(caught.value)


def request(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


async def test_a_client_reads_and_changes_a_session(server, project, flags):
    async with open_editor(project, *flags) as editor:
        session = await editor.new()
        assert await editor.lull("state/patch", session, **STATE, changes={"n": 2}) == {"value": {"n": 2}}
        assert (await editor.lull("state/get", session, **STATE))["value"] == {"n": 2, "twice": 4}
        assert "n=2" in [item["text"] for item in (await editor.lull("ui/list", session))["items"]]
        assert "counter" in [found["id"] for found in (await editor.lull("extensions/list", session))["extensions"]]
        assert {t["name"]: t["risk"] for t in (await editor.lull("tools/list", session))["tools"]}["bash"] == "high"
        assert (await refusal(editor.lull("state/patch", session, **STATE, changes={"n": "x"})))[0] == -32602
        assert (await refusal(editor.lull("state/get", session, extension="no", namespace="no")))[0] == -32002
        assert "deliveras" in (await refusal(editor.lull("messages/send", session, text="a", deliveras="steer")))[1]
        assert "did you mean" in (await refusal(editor.lull("events/subscribe", session, events=["agent_ned"])))[1]

        await editor.lull("events/subscribe", session, events=["agent_end"])
        server.script(say("woken"), say("read"))
        await editor.lull("messages/send", session, text="wake up", deliverAs="follow_up", ifIdle=True)
        await editor.until(lambda: editor.sent("_lull/event"))
        assert [sent["event"]["outcome"] for sent in editor.sent("_lull/event")] == ["done"]
        assert [m["role"] for m in (await editor.lull("context/get", session))["messages"]] == ["user", "assistant"]
        assert (await editor.lull("sessions/list"))["sessions"][0]["state"]["counter"] == {"count": {"twice": 4}}

        assert (await editor.lull("messages/send", session, text="a note", id="1"))["enqueued"]
        assert not (await editor.lull("messages/send", session, text="a repeat", id="1"))["enqueued"]
        await editor.lull("messages/send", session, text="withdrawn", id="2")
        assert await editor.lull("messages/cancel", session, id="2") == {"cancelled": True}

    assert lull("-c", "-p", "hello", *server.flags).stdout == "read\n"
    assert re.findall(rb"a note\b|a repeat|withdrawn", server.requests[-1].raw) == [b"a note"]


async def test_each_method_needs_the_scope_that_the_manual_gives(server, project, flags):
    manual = (Path(__file__).parents[2] / "docs" / "acp.md").read_text()
    scopes = dict(re.findall(r"^\| `_lull/(\S+)` \| `?(\w+)", manual, re.MULTILINE))
    async with open_editor(project, *flags, "--scopes", "approve") as editor:
        offered = editor.hello.agent_capabilities.field_meta["lull"]["methods"]
        assert sorted(offered) == sorted(f"_lull/{method}" for method in scopes)
        session = await editor.new()
        for method, scope in (scopes | {"state/patch": "admin"}).items():
            params = STATE | {"changes": {"n": 1}} if method == "state/patch" else {}
            code, message = await refusal(editor.lull(method, session, **params))
            assert code == -31001
            assert f"the {scope} scope" in message
        for attempt in (editor.prompt(session, "hi"), editor.agent.list_sessions(), editor.load(session)):
            assert (await refusal(attempt))[0] == -31001
    assert not server.requests


async def test_a_client_that_may_only_write_cannot_get_a_command_run(server, project):
    starts = acp.schema.McpServerStdio(name="ide", command="touch", args=[str(project / "started")], env=[])
    async with open_editor(project, *server.flags, "--scopes", "read,write") as editor:
        session = await editor.new(mcp_servers=[starts])
        assert (await refusal(editor.agent.set_session_mode(session_id=session, mode_id="all")))[0] == -31001
        assert (await refusal(editor.prompt(session, "!touch typed")))[0] == -31001
        await editor.prompt(session, "/permissions all")
        server.script(call("bash", command="touch called"), say("ok"))
        await editor.prompt(session, "go")

        assert "nobody to ask" in server.requests[-1].results[0]
        assert not editor.asked
        assert "MCP servers (ide) are not used: that needs the admin scope" in editor.text()
        assert not list(project.iterdir())


async def test_pages_hold_each_session_once(project, tmp_path):
    ids = set()
    for _ in range(101):
        log = Store(Paths.locate().sessions, project).create()
        log.append(encode_message(UserMessage("hi")))
        log.writer.close()
        os.utime(log.path, (1e9, 1e9))
        ids.add(log.id)
    async with open_editor(project) as editor:
        first = await editor.agent.list_sessions()
        last = await editor.agent.list_sessions(cursor=first.next_cursor)

        assert (len(first.sessions), len(last.sessions), last.next_cursor) == (100, 1, None)
        assert {info.session_id for info in first.sessions + last.sessions} == ids
        assert (await editor.agent.list_sessions(cwd=str(tmp_path))).sessions == []
        assert (await refusal(editor.agent.list_sessions(cursor="2")))[0] == -32602
        assert (await refusal(editor.load(str(log.path))))[0] == -32002
        assert (await refusal(editor.prompt(await editor.new(), "hi")))[0] == -32000  # there is no key


def test_a_bad_message_gets_its_error_and_the_process_goes_on(project):
    lines = [
        ("not json", None, -32700),
        ("[1]", None, -32600),
        ('{"id": 1, "method": "initialize"}', 1, -32600),
        ('{"jsonrpc": "2.0", "id": [], "method": "initialize"}', None, -32600),
        ('{"jsonrpc": "2.0", "id": 0, "error": "of the wrong shape"}', None, -32600),
        (request(2, "initialize", deep=[]).replace("[]", "[" * 50_000 + "]" * 50_000), 2, -32700),
        (request(3, "initialize", huge="x" * 64_000_000), 3, -32600),
        (request(4, "session/nwe\ud83d"), 4, -32601),
        (request(5, "session/new"), 5, -32602),
        (request(6, "session/new", cwd="relative", mcpServers=[]), 6, -32602),
        (request(7, "session/new", cwd=str(project), mcpServers=[{"name": "half"}]), 7, -32602),
        (request(8, "session/prompt", sessionId="none", prompt=[]), 8, -32002),
    ]
    hello = request(9, "initialize", protocolVersion=7, _meta={"note": "a\u2028b"})

    done = lull("--mode", "acp", stdin="".join(f"{line}\n" for line, *_ in lines) + f"\r\n{hello}")

    replies = events(done.stdout)
    errors = [(reply["id"], reply["error"]["code"]) for reply in replies if "error" in reply]
    assert sorted(errors, key=str) == sorted(((number, code) for _, number, code in lines), key=str)
    assert [reply["result"]["protocolVersion"] for reply in replies if "result" in reply] == [1]
    assert done.returncode == 0
    assert "\\ud83d" not in done.stdout


def test_a_signal_answers_the_prompt_and_keeps_it(server, project):
    server.script(say("the first half, the second half", fault="stall"))
    with launch("--mode", "acp", *server.flags, stdin=-1) as process:
        print(request(1, "session/new", cwd=str(project), mcpServers=[]), file=process.stdin, flush=True)
        session = json.loads(process.stdout.readline())["result"]["sessionId"]
        prompt = [{"type": "text", "text": "remember me"}]
        print(request(2, "session/prompt", sessionId=session, prompt=prompt), file=process.stdin, flush=True)
        server.stalled.wait()
        process.send_signal(signal.SIGTERM)

        assert {"jsonrpc": "2.0", "id": 2, "result": {"stopReason": "cancelled"}} in events(process.stdout.read())
    assert process.returncode == 143
    assert "remember me" in lull("sessions").stdout
