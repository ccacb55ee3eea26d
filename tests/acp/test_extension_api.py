"""One extension that uses most of the API, run by the real command: with `-p`, and over ACP."""

import json
import os
from pathlib import Path

import pytest

from acp import RequestError
from support.agents import write
from support.command import lull
from support.editor import open_editor
from support.servers import Turn, call, say

pytestmark = pytest.mark.process

KIT = """
    import asyncio, dataclasses, json, os
    from lull import Context, Image, LullError, ToolResult

    PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

    @dataclasses.dataclass
    class Settings:
        greeting: str = "hello"

    @dataclasses.dataclass
    class Mark:
        made: bool = False

    def setup(pi):
        settings = pi.register_settings(Settings)
        mark = pi.register_session_state("mark", Mark, project=lambda mark: mark.made)
        pi.register_result_renderer("reed", lambda result, expanded: None)
        pi.register_completion("#", lambda prefix: [])
        parents = []

        async def prepare(ctx):
            await asyncio.sleep(0.05)
            await pi.send_message("prepared", images=[Image(PIXEL, "image/png")])

        pi.run_when_idle(prepare)
        pi.on("input", lambda event, ctx: event.handled() if event.text == "swallow" else None)
        pi.on("context", lambda event, ctx: parents.append(ctx.parent and ctx.parent.session.id != ctx.session.id))

        @pi.on("user_bash")
        def gate(event, ctx):
            if "forbidden" in event.command:
                event.block("not that one")
            event.command += " changed"

        @pi.on("tool_call")
        def guard(event, ctx):
            if event.args.get("path") == "private":
                event.block("keep out")

        async def runner(launch, run):
            return await run(dataclasses.replace(launch, argv=("env", "PLACE=elsewhere", *launch.argv)))

        pi.register_command_runner(runner)

        @pi.register_tool(risk="low", label="Survey", subject=lambda args: "of everything")
        async def survey(ctx: Context):
            "Look around."
            pi.send_message("never awaited")
            await mark.set(Mark(True))
            ctx.ui.set_footer("unseen")
            try:
                async with ctx.ui.terminal():
                    terminal = "lent"
            except LullError as error:
                terminal = str(error)
            async with ctx.child_session() as child:
                await child.prompt("help out")
            found = {
                "greeting": settings.greeting,
                "read": (await ctx.call_tool("read", {"path": "notes"})).text,
                "refused": (await ctx.call_tool("read", {"path": "private"})).text,
                "place": (await pi.exec("echo $PLACE")).output.strip(),
                "side": await ctx.complete("aside", model=ctx.model.name, system="Be brief."),
                "parents": parents,
                "has_prompt": "greet" in [command.name for command in pi.commands()],
                "editor": [ctx.ui.editor_text, ctx.ui.set_editor_text("next")],
                "terminal": terminal,
            }
            return ToolResult(json.dumps(found), terminate=True)

        @pi.register_command("back")
        async def back(args, ctx):
            await ctx.navigate_tree([entry.id for entry in ctx.session.branch() if entry.role == "toolResult"][-2])

        @pi.register_command("misbehave")
        async def misbehave(args, ctx):
            print("printed")
            os.write(1, b"no JSON\\n")
            asyncio.get_running_loop().call_soon(asyncio.get_running_loop().stop)
            asyncio.get_running_loop().call_later(0, freeze)

    def freeze():
        from lull._process import extension_isolation
        usual = extension_isolation.STUCK_SECONDS
        extension_isolation.STUCK_SECONDS = 0.5  # only meanwhile, or it would stop sound code on a slow machine
        try:
            os.system("exec sleep 25")
        finally:
            extension_isolation.STUCK_SECONDS = usual
"""
SETTINGS = 'trusted_extensions = ["kit"]\n[extensions.kit]\ngreeting = "hi"\ngreting = "typo"\n'


@pytest.fixture
def home(project, server):
    home = Path(os.environ["LULL_HOME"])
    write(home / "settings.toml", SETTINGS)
    write(home / "extensions/kit/__init__.py", KIT)
    write(home / "extensions/kit/prompts/greet.md", "Greet $1.")
    write(home / "extensions/kit/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up.\n---\nTidy.")
    write(project / "notes", "the notes")
    server.script(Turn("Let me look.", [("survey", {})]), say("helped"), say("briefly"))
    return home


def check_survey(server, result, notices, *, has_editor):
    found = json.loads(result)
    first, _, side = server.requests  # and none after the tool's result
    assert "the notes" in found.pop("read")
    assert "keep out" in found.pop("refused")
    assert found == {
        "greeting": "hi",
        "place": "elsewhere",
        "side": "briefly",
        "parents": [None, True],
        "has_prompt": True,
        "editor": ["", has_editor],
        "terminal": "ui.terminal() works only in the terminal app",
    }
    sent = first.raw.decode()
    assert sent.index("Tidies up.") < sent.index("prepared") < sent.index("Greet Ada.")
    assert "data:image/png" in sent
    assert side.json["messages"][0]["content"] == "Be brief."
    assert "settings.toml:4: " in notices
    assert 'for "reed" matches no tool' in notices
    assert "pi.send_message() was never awaited" in notices


def test_without_a_screen(home, server):
    done = lull(*server.flags, "-p", "/greet Ada")
    swallowed = lull(*server.flags, "-p", "swallow")

    assert done.returncode == 0
    check_survey(server, done.stdout, done.stderr, has_editor=False)
    assert (swallowed.returncode, swallowed.stdout) == (0, "")
    assert not [path for path in home.rglob("*.jsonl") if "swallow" in path.read_text()]


async def test_for_a_code_editor(home, server, project):
    async with open_editor(project, *server.flags) as editor:
        session = await editor.new()
        assert await editor.prompt(session, "swallow") == "end_turn"
        assert await editor.prompt(session, "/greet Ada") == "end_turn"

        (started,) = editor.updates("tool_call")
        assert started["title"] == "Survey of everything"
        result = (await editor.lull("context/get", session))["messages"][-1]["content"][0]["text"]
        check_survey(server, result, editor.text(), has_editor=True)
        assert not [path for path in home.rglob("*.jsonl") if "swallow" in path.read_text()]

        await editor.prompt(session, "!touch $PLACE")
        with pytest.raises(RequestError, match="not that one"):
            await editor.prompt(session, "!touch forbidden")
        assert {path.name for path in project.iterdir()} == {"notes", "elsewhere", "changed"}

        server.script(Turn(calls=[*call("ls").calls, *call("read", path="notes").calls]), say("seen"), say("ok"))
        for text in ("look", "/back", "go on"):
            await editor.prompt(session, text)
        assert "took this call back" in server.requests[-1].results[-1]

        await editor.prompt(session, "/misbehave")
        await editor.until(lambda: "kit is switched off" in editor.text())
        assert "kit: printed" in editor.text()
        assert "tried to stop Lull's event loop" in editor.text()

        assert "kit" in (await editor.lull("sessions/list"))["sessions"][0]["state"]
        write(home / "settings.toml", 'disabled_extensions = ["kit"]')
        assert "kit" not in (await editor.lull("sessions/list"))["sessions"][0]["state"]
        await editor.prompt(session, "/reload")
        server.script(say("ok"))
        await editor.prompt(session, "still there?")
        assert b"Tidies up." not in server.requests[-1].raw
