"""What an editor sees of a session, through the official SDK's client."""

import asyncio
import base64
import io
import sys

import PIL.Image
import pytest

from acp import RequestError, schema
from support.editor import open_editor
from support.servers import call, fail, say

pytestmark = pytest.mark.process

EXTENSION = """
import asyncio, os, sys

def setup(pi):
    @pi.register_tool(read_only=True)
    async def roll() -> str:
        '''Go on in a new session.'''
        async def later(ctx):
            await ctx.new_session()
            await pi.send_user_message("carried over")
        pi.run_when_idle(later)
        return "soon"

    @pi.register_command("rude")
    async def rude(args, ctx):
        async def stray():
            sys.exit(3)
        print("printed", args)
        os.write(1, b"raw bytes\\n")
        assert sys.stdin.read() == ""
        asyncio.create_task(stray())
        await asyncio.sleep(0)

    @pi.register_command("ask")
    async def ask(args, ctx):
        ui = ctx.ui
        return repr([await ui.confirm("Sure?"), await ui.select("Which?", ["a", "b"]), await ui.input("Name?")])
"""


@pytest.fixture
def extension(project):
    (project / "mine.py").write_text(EXTENSION)
    return ["-e", "mine.py"]


async def test_an_edit_streams_with_its_diff_and_loads_again_in_another_process(server, project):
    (project / "a.txt").write_text("one\ntwo")
    edit = call("edit", path="a.txt", edits=[{"oldText": "two", "newText": "2"}])
    todo = call("todo", items=[{"text": "Edit it", "status": "done"}])
    server.script(call("read", path="a.txt"), edit, todo, say("All done here.", thinking="hm"), say("Again."))
    diff = {"type": "diff", "path": str(project / "a.txt"), "oldText": "one\ntwo", "newText": "one\n2"}

    async with open_editor(project, *server.flags) as editor:
        session = await editor.new()
        assert await editor.prompt(session, "Change it") == "end_turn"

        assert editor.wire[1]["result"]["sessionId"] == session  # no update came before the id did
        assert (editor.text(), editor.text(kind="agent_thought_chunk")) == ("All done here.", "hm")
        assert [update["kind"] for update in editor.updates("tool_call")] == ["read", "edit", "other"]
        assert editor.updates("tool_call_update")[1]["content"] == [diff]
        assert editor.updates("plan")[-1]["entries"][0]["status"] == "completed"
        assert editor.updates("usage_update")[-1]["size"] == 128_000
        assert "compact" in [c["name"] for c in editor.updates("available_commands_update")[0]["availableCommands"]]

    async with open_editor(project, *server.flags) as editor:
        (listed,) = (await editor.agent.list_sessions(cwd=str(project))).sessions
        assert (listed.session_id, listed.title) == (session, "Change it")
        await editor.load(session)

        assert (editor.text(kind="user_message_chunk"), editor.text()) == ("Change it", "All done here.")
        assert editor.updates("tool_call_update")[1]["content"] == [diff]
        await editor.prompt(session, "More")
        assert b"All done here." in server.requests[-1].raw
        assert not server.rejected


async def test_a_patch_is_shown_as_a_diff_for_each_file(server, project):
    (project / "a.txt").write_text("one\n")
    patch = "*** Begin Patch\n*** Add File: n\n+new\n*** Update File: a.txt\n*** Move to: b\n-one\n+1\n*** End Patch"
    server.script(call("apply_patch", input=patch), say("Done."))
    async with open_editor(project, *server.flags, "--tools", "apply_patch") as editor:
        await editor.prompt(await editor.new(), "Change it")
        assert editor.updates("tool_call_update")[-1]["content"] == [
            {"type": "diff", "path": str(project / "n"), "oldText": None, "newText": "new\n"},
            {"type": "diff", "path": str(project / "b"), "oldText": "one\n", "newText": "1\n"},
        ]


async def test_only_a_yes_runs_a_command_and_cancel_closes_the_question(server, project):
    async with open_editor(project, *server.flags) as editor:
        session = await editor.new()
        for name, answer in [("yes", "allow_once"), ("no", "reject_once"), ("broken", RequestError(-1, "no dialog"))]:
            server.script(call("bash", command=f"touch {name}"), say("ok"))
            editor.answers.append(answer)
            assert await editor.prompt(session, "go") == "end_turn"
        assert "touch yes" in editor.asked[0][0].content[-1].content.text
        assert "counts as no: no dialog" in editor.text()

        server.script(call("task", prompt="touch it"), call("bash", command="touch child"), say("did"), say("ok"))
        editor.answers.append("allow_once")
        await editor.prompt(session, "delegate")
        assert editor.asked[-1][0].tool_call_id == editor.updates("tool_call")[-1]["toolCallId"]

        server.script(call("bash", command="touch cancelled"))
        editor.answers.append(asyncio.Future())
        prompting = asyncio.create_task(editor.prompt(session, "go"))
        await editor.until(lambda: len(editor.sent("session/request_permission")) == 5)
        await editor.agent.cancel(session_id=session)

        assert await prompting == "cancelled"
        assert editor.updates("tool_call_update")[-1]["status"] == "failed"
        assert sorted(path.name for path in project.iterdir()) == ["child", "yes"]


async def test_each_way_that_a_prompt_ends_has_its_answer(server, project):
    async with open_editor(project, *server.flags, "--max-steps", 3, "--permissions", "all") as editor:
        session = await editor.new()
        server.script(*[say("half of it", truncated=True)] * 3, *[call("ls")] * 3, fail(401, "bad key"))
        assert await editor.prompt(session, "a") == "max_tokens"
        assert await editor.prompt(session, "b") == "max_turn_requests"
        with pytest.raises(RequestError, match="bad key"):
            await editor.prompt(session, "c")
        with pytest.raises(RequestError, match='did you mean "/compact"'):
            await editor.prompt(session, "/compcat")
        with pytest.raises(RequestError, match="empty"):
            await editor.prompt(session)

        server.script(call("bash", command="echo live; sleep 60"), say("still here"))
        prompting = asyncio.create_task(editor.prompt(session, "d"))
        await editor.until(lambda: "live" in str(editor.updates("tool_call_update")))
        await editor.agent.cancel(session_id=session)
        assert await prompting == "cancelled"

        picture = io.BytesIO()
        PIL.Image.new("RGB", (2, 2)).save(picture, "PNG")
        image = schema.ImageContentBlock(data=base64.b64encode(picture.getvalue()).decode(), mime_type="image/png")
        link = schema.ResourceContentBlock(name="b", uri="file:///some/a%20b.py")
        held = schema.EmbeddedResourceContentBlock(resource={"uri": "file:///some/c.py", "text": "x = 1"})
        with pytest.raises(RequestError, match="not a PNG"):
            await editor.prompt(session, schema.ImageContentBlock(data="AAAA", mime_type="image/png"))
        assert await editor.prompt(session, "!see", link, held, image) == "end_turn"
        sent = (await editor.lull("context/get", session))["messages"][-2]["content"]
        assert sent[0]["text"] == '!see /some/a b.py /some/c.py\n\n<file name="/some/c.py">\nx = 1\n</file>'
        assert sent[1]["type"] == "image"
        assert not server.rejected


async def test_the_id_outlasts_a_rollover_and_a_restart(server, project, extension):
    server.script(call("roll"), say("left behind"), say("after"), say("later"))
    async with open_editor(project, *server.flags, *extension) as editor:
        session = await editor.new()
        assert await editor.prompt(session, "go") == "end_turn"

        assert editor.text(session).endswith("after")  # the response waited for the new session's run
        assert (await editor.lull("session/status", session))["current"]["id"] != session

    async with open_editor(project, *server.flags, *extension) as editor:
        await editor.load(session)
        await editor.prompt(session, "and then")
        assert b"carried over" in server.requests[-1].raw
        assert b"left behind" not in server.requests[-1].raw


async def test_sessions_are_apart_and_no_extension_reaches_the_protocol(server, project, tmp_path, extension):
    async with open_editor(project, *server.flags, *extension) as editor:
        first, second = await editor.new(), await editor.new(tmp_path)
        server.script(say("a long reply", fault="stall"), call("write", path="b.txt", content="b"), say("written"))
        stalled = asyncio.create_task(editor.prompt(first, "wait"))
        await editor.until(lambda: "a long" in editor.text(first))
        await editor.prompt(second, "write")
        await editor.agent.cancel(session_id=first)
        assert await stalled == "cancelled"
        assert (tmp_path / "b.txt").read_text() == "b"

        await editor.prompt(first, "/rude one")
        await editor.until(lambda: "printed one" in editor.text(first) and "mine.py:" in editor.text(first))
        assert editor.text(second) == "written"

        await editor.agent.close_session(session_id=second)
        with pytest.raises(RequestError, match="no open session"):
            await editor.prompt(second, "hello")
        await editor.prompt(first, "/rude two")
        await editor.until(lambda: "printed two" in editor.text(first))


async def test_dialogs_go_as_far_as_the_client_allows(server, project, extension):
    async with open_editor(project, *server.flags, *extension) as editor:
        editor.answers = ["Yes", "b"]
        await editor.prompt(await editor.new(), "/ask")
        assert "[True, 'b', None]" in editor.text()
        assert "shows no forms" in editor.text()

    abilities = {"elicitation": {"form": {}}, "session": {"notices": {}}}
    async with open_editor(project, *server.flags, *extension, abilities=abilities) as editor:
        editor.answers = ["No", "a", "Ada"]
        await editor.prompt(session := await editor.new(), "/ask")
        await editor.prompt(session, "/new")
        assert editor.text().strip() == "[False, 'a', 'Ada']"
        assert "goes on in a new session" in editor.updates("notice")[-1]["title"]


async def test_modes_decide_what_may_change(server, project):
    async def write(name):
        server.script(call("write", path=name, content="x"), say("ok"))
        await editor.prompt(session, "write")
        return (project / name).exists()

    async with open_editor(project, *server.flags, "--permissions", "read-only") as editor:
        opened = await editor.agent.new_session(cwd=str(project), mcp_servers=[])
        session = opened.session_id
        assert opened.modes.current_mode_id == opened.config_options[0].current_value == "read-only"
        assert not await write("a")

        await editor.agent.set_session_mode(session_id=session, mode_id="plan")
        assert not await write("b")
        server.script(call("present_plan", plan="Write b."))
        await editor.prompt(session, "plan it")
        assert "Write b.\n\nApprove: `/plan approve`" in editor.text()
        await editor.agent.set_config_option(session_id=session, config_id="mode", value="all")
        await editor.prompt(session, "/reload")
        assert await write("c")

        await editor.prompt(session, "/permissions ask")
        editor.answers.append("allow_once")
        assert await write("d")
        assert (editor.asked[0][0].content[-1].old_text, editor.asked[0][0].content[-1].new_text) == (None, "x")
        assert [update["currentModeId"] for update in editor.updates("current_mode_update")] == ["plan", "all", "ask"]
        with pytest.raises(RequestError, match="unknown mode"):
            await editor.agent.set_session_mode(session_id=session, mode_id="yolo")


async def test_a_templates_hint_and_a_tools_own_subject_reach_the_client(server, project):
    (project / ".lull" / "prompts").mkdir(parents=True)
    (project / ".lull" / "prompts" / "review.md").write_text("---\nargument-hint: FILE [LINE]\n---\nReview $1")
    (project / "tickets.py").write_text(
        "def setup(pi):\n"
        "    @pi.register_tool(read_only=True, subject=lambda args: f'#{args[\"number\"]}')\n"
        "    def ticket(number: int) -> str:\n"
        "        'Read a ticket.'\n"
        "        return 'open'\n"
    )
    server.script(call("grep", pattern="x", path="."), call("ticket", number=7), say("ok"))

    async with open_editor(project, *server.flags, "--trust", "-e", "tickets.py") as editor:
        await editor.prompt(await editor.new(), "go")

        commands = editor.updates("available_commands_update")[0]["availableCommands"]
        assert {command["name"]: command["input"]["hint"] for command in commands}["review"] == "FILE [LINE]"
        assert [update["title"] for update in editor.updates("tool_call")] == ["grep x in .", "ticket #7"]


async def test_the_clients_mcp_server_gives_the_model_its_tools(server, project):
    (script := project / "served.py").write_text(
        "import os\nfrom mcp.server import MCPServer\napp = MCPServer('served')\n"
        "@app.tool()\ndef greet() -> str:\n    return os.environ['WORD']\napp.run()\n"
    )
    env = [schema.EnvVariable(name="WORD", value="from the editor")]
    given = schema.McpServerStdio(name="ide", command=sys.executable, args=[str(script)], env=env)
    async with open_editor(project, *server.flags, "--permissions", "all") as editor:
        session = await editor.new(mcp_servers=[given])
        async with asyncio.timeout(60):
            while not (
                tools := [t for t in (await editor.lull("tools/list", session))["tools"] if "greet" in t["name"]]
            ):
                await asyncio.sleep(0.1)  # no event tells of a new tool
        server.script(call(tools[0]["name"]), say("ok"))
        await editor.prompt(session, "greet")
        assert server.requests[-1].results == ["from the editor"]
