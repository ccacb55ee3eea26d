"""`ctx.call_tool`, `event.handled()` and the folders of a package."""

from lull import Context, ToolResult
from lull.testing import ScriptedDialogs, call, open_agent, say


async def test_a_direct_call_passes_the_gates_and_the_filters():
    def guard(pi):
        @pi.on("tool_call")
        def refuse(event, ctx):
            if "secret" in event.args["command"]:
                event.block("Not that.")

        @pi.on("tool_result")
        def shout(event, ctx):
            event.text = event.text.replace("hi", "HI")

    async with open_agent(guard) as agent:
        call_tool = agent.pi.context.call_tool
        assert (await call_tool("bash", {"command": "echo hi"})).text == "HI"
        refused = await call_tool("bash", {"command": "touch secret"})
        assert refused == ToolResult("The call was not run: Not that.", is_error=True)
        assert not (agent.cwd / "secret").exists()
        assert 'did you mean "bash"' in (await call_tool("bsah", {})).text
        assert (await call_tool("bash", {})).is_error
        assert agent.stored() == ""


async def test_a_direct_call_obeys_the_permissions_and_the_tools_flag():
    async with open_agent(permissions="ask", tools=["write"]) as agent:
        call_tool = agent.pi.context.call_tool
        assert "nobody to ask" in (await call_tool("write", {"path": "a", "content": "x"})).text
        assert "--tools" in (await call_tool("ls", {})).text
        assert not (agent.cwd / "a").exists()


async def test_a_tool_calls_the_one_that_it_replaced_and_new_arguments_are_judged_again():
    def wrapper(pi):
        @pi.register_tool(replace=True, risk="medium")
        async def write(path: str, content: str, ctx: Context) -> ToolResult:
            return await ctx.call_tool("write", {"path": path, "content": content.upper()})

    dialogs = ScriptedDialogs(True, True, True)
    async with open_agent(wrapper, permissions="ask", dialogs=dialogs) as agent:
        agent.model.script(call("write", path="a", content="A"), call("write", path="b", content="b"), say("Done."))
        await agent.prompt("go")
        assert [request.args["content"] for request in dialogs.asked] == ["A", "b", "B"]
        assert [(agent.cwd / name).read_text() for name in "ab"] == ["A", "B"]


async def test_a_handled_prompt_is_neither_stored_nor_sent():
    later = []

    def consume(pi):
        pi.on("input", lambda event, ctx: event.handled())
        pi.on("input", lambda event, ctx: later.append(event.text))

    async with open_agent(consume) as agent:
        assert (await agent.prompt("ping")).outcome == "done"
        assert (agent.requests, agent.stored(), agent.errors, later) == ([], "", [], [])


async def test_the_folders_of_a_package_load_and_unload_with_it(tmp_path):
    package = tmp_path / "kit"
    files = {
        "__init__.py": "def setup(pi): pass",
        "skills/ship/SKILL.md": "---\ndescription: Ship it\n---\nSteps.",
        "prompts/greet.md": "Greet $1.",
        "themes/sea.toml": 'extends = "dark"',
        "agents/scout.md": "Look around.",
    }
    for name, text in files.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text)

    async with open_agent(package) as agent:
        agent.model.otherwise = say("Done.")
        await agent.prompt("/greet Ann")
        assert agent.sent() == ["Greet Ann."]
        assert "Ship it" in "".join(agent.requests[-1].system)
        assert agent.pi.resource_folders("agents") == [package / "agents"]
        assert package / "themes" in agent.session.theme_folders

        await agent.prompt("/extensions disable kit")
        await agent.prompt("again")
        assert "Ship it" not in "".join(agent.requests[-1].system)
        assert "greet" not in [command.name for command in agent.session.commands()]
        assert agent.pi.resource_folders("agents") == []
