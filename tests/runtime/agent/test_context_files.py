"""Nested instruction files and active skills, as the model is sent them."""

from lull.testing import call, open_agent, say


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def times_sent(agent, text, request=-1):
    return "\n".join(agent.sent(request)).count(text)


async def test_a_nested_file_is_appended_once_when_its_folder_is_first_touched():
    async with open_agent() as agent:
        put(agent.cwd / "pkg/AGENTS.md", "Use tabs. See @style.md")
        put(agent.cwd / "pkg/style.md", "Short lines.")
        put(agent.cwd / "pkg/src/a.py", "a = 1")
        put(agent.cwd / "web/CLAUDE.md", "Use pnpm.")
        put(agent.cwd / "docs/AGENTS.md", "Never loaded.")
        put(agent.cwd / "node_modules/x/AGENTS.md", "Never loaded.")
        agent.model.script(
            call("read", path="pkg/src/a.py"),
            call("write", path="pkg/b.py", content="b"),
            call("bash", command="cd web && ls ../node_modules/x node_modules/x; true"),
            say("Done."),
        )
        await agent.prompt("go")

        assert [times_sent(agent, "Use tabs.", step) for step in range(4)] == [0, 1, 1, 1]
        assert [times_sent(agent, text) for text in ("Short lines.", "Use pnpm.", "Never loaded.")] == [1, 1, 0]
        for earlier, later in zip(agent.requests, agent.requests[1:], strict=False):
            assert later.system == earlier.system
            assert later.messages[: len(earlier.messages)] == earlier.messages

        await agent.reopen()
        agent.model.script(call("read", path="pkg/src/a.py"), say("Done."))
        await agent.prompt("again")
        assert times_sent(agent, "Use tabs.") == 1
        assert [file.path.name for file in agent.session.loaded_files()] == ["AGENTS.md", "style.md", "CLAUDE.md"]


async def test_nested_files_and_active_skills_outlast_every_compaction():
    async with open_agent() as agent:
        put(agent.cwd / "pkg/AGENTS.md", "Use tabs.")
        for name in ("read", "typed", "unused"):
            put(agent.home / f"skills/{name}/SKILL.md", f"---\ndescription: x\n---\nSteps of {name}.")
        await agent.prompt("/reload")
        agent.model.otherwise = say("Fine. " * 50)
        agent.model.script(call("ls", path="pkg"), call("read", path=str(agent.home / "skills/read/SKILL.md")))
        await agent.prompt("/skill:typed")

        for _ in range(3):
            for _ in range(4):
                await agent.prompt("more")
            await agent.prompt("/compact")
            await agent.reopen()
            await agent.prompt("go on")
            texts = ("<summary>", "Use tabs.", "Steps of read.", "Steps of typed.", "Steps of unused.")
            assert [times_sent(agent, text) for text in texts] == [1, 1, 1, 1, 0]


async def test_a_subagent_gets_the_file_for_itself_and_a_new_session_starts_afresh():
    async with open_agent(discover_extensions=True) as agent:
        put(agent.cwd / "pkg/AGENTS.md", "Use tabs.")
        agent.model.script(call("task", prompt="look"), call("ls", path="pkg"), say("Seen."), say("Done."))
        await agent.prompt("go")
        assert [times_sent(agent, "Use tabs.", step) for step in range(4)] == [0, 0, 1, 0]

        for _ in range(2):
            await agent.prompt("/new")
            agent.model.script(call("write", path="pkg/new" + agent.session.id, content=""), say("Done."))
            await agent.prompt("go")
            assert times_sent(agent, "Use tabs.") == 1


async def test_a_file_that_would_fill_the_window_is_only_named():
    async with open_agent() as agent:
        put(agent.cwd / "pkg/AGENTS.md", "Use tabs. " * 90_000)
        agent.model.script(call("ls", path="pkg"), say("Done."))
        await agent.prompt("go")
        assert "pkg/AGENTS.md holds instructions" in agent.sent()[-1]
        assert "too long" in agent.notices[-1]


async def test_the_system_prompt_can_be_replaced_and_added_to():
    async with open_agent(system_prompt="You review.", append_system_prompt="Be terse.") as agent:
        system = agent.session.model_context().system
        assert system == [f"You review.\nWorking folder: {agent.cwd}", "Be terse."]
