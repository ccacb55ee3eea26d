"""Start-up order, the gate before `!`, disabling, moves into a step, and mistakes that must be loud."""

import asyncio
import shutil
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pytest

from lull import AdmissionError, LullError, ReentrancyError, SetupError, testing
from lull.testing import call, open_agent, say, together
from lull_runtime.storage import voided
from support.agents import write


@dataclass
class Kept:
    value: Any = 0
    day: date | None = None


def counter(pi):
    state = pi.register_session_state("kept", Kept, project=lambda kept: kept.value)

    @pi.register_command("count")
    async def count(args, ctx):
        await state.set(Kept(state.get().value + 1))
        await pi.send_message(f"counted to {state.get().value}")


async def test_callbacks_from_start_up_go_before_the_first_prompt(start):
    def setup(pi):
        async def prepare(ctx):
            await ctx.new_session()
            await pi.send_message("prepared")

        pi.run_when_idle(lambda ctx: asyncio.sleep(0))
        pi.on("session_start", lambda event, ctx: event.reason == "startup" and pi.run_when_idle(prepare))

    agent = await start(setup)
    agent.model.script(say("ok"))
    await agent.prompt("first")

    assert agent.sent(0) == ["prepared", "first"]


async def test_user_bash_changes_blocks_and_fails_closed(agent):
    @agent.pi.on("user_bash")
    def gate(event, ctx):
        if "blocked" in event.command:
            event.block("not here")
        assert "broken" not in event.command
        event.command += " added"

    await agent.prompt("!touch asked")
    with pytest.raises(AdmissionError, match="not here"):
        await agent.prompt("!touch blocked")
    with pytest.raises(AdmissionError, match="handler of test failed"):
        await agent.prompt("!touch broken")

    assert {path.name for path in agent.cwd.iterdir()} == {"asked", "added"}
    assert "touch asked added" in agent.stored()


async def test_metadata_gives_a_tool_a_label_and_a_description(agent):
    agent.pi.register_tool_metadata("ls", label="List")
    agent.pi.register_tool_metadata("ls", description="Look around.")
    agent.model.script(say("ok"))
    await agent.prompt("go")

    assert {tool.name: tool.description for tool in agent.requests[0].tools}["ls"] == "Look around."
    assert agent.session.tool("ls").label == "List"


async def test_disabling_voids_state_and_messages_in_other_sessions(start):
    agent = await start(counter)
    agent.model.script(say("a"), say("b"))
    await agent.prompt("one")
    await agent.prompt("/count")
    first = agent.session.path
    await agent.prompt("/new")
    await agent.prompt("/extensions disable counter")
    assert not any(info.state for info in await agent.session.list_sessions())

    await agent.reopen(session=first)
    await agent.prompt("/count")
    await agent.reopen()
    await agent.prompt("two")

    assert agent.sent() == ["one", "a", "counted to 1", "two"]
    assert agent.session.get_state("counter", "kept")["value"] == 1


@pytest.mark.parametrize("noticed_at", ["a start", "a reload"])
async def test_disabling_by_editing_the_settings_voids_state_and_messages_too(tmp_path, noticed_at):
    source = """
        from dataclasses import dataclass

        @dataclass
        class Count:
            value: int = 0

        def setup(pi):
            state = pi.register_session_state("kept", Count, project=lambda count: count.value)

            @pi.register_command("count")
            async def count(args, ctx):
                await state.set(Count(state.get().value + 1))
                await pi.send_message(f"counted to {state.get().value}")
    """
    async with open_agent(discover_extensions=True) as agent:
        paths = agent.session.paths
        write(paths.extensions / "tally.py", source)
        agent.model.script(say("a"), say("b"))
        for text in ("/reload", "one", "/count"):
            await agent.prompt(text)
        first = agent.session.path
        assert [info.state for info in await agent.session.list_sessions()] == [{"tally": {"kept": 1}}]

        paths.settings.write_text('disabled_extensions = ["tally"]')
        assert [info.state for info in await agent.session.list_sessions()] == [{}]
        if noticed_at == "a reload":
            await agent.prompt("/reload")
        else:
            await agent.reopen(session=None)
        paths.settings.write_text("")
        await agent.reopen(session=first)
        await agent.prompt("/count")
        await agent.prompt("two")

        assert agent.sent() == ["one", "a", "counted to 1", "two"]


async def test_a_disabled_extension_that_is_used_all_the_same_keeps_what_it_stores_from_then_on(start):
    agent = await start(counter)
    settings = agent.session.paths.settings
    write(settings, 'disabled_extensions = ["counter"]')
    await agent.reopen(session=None, extensions=[])
    await agent.reopen(session=None, extensions=[counter])
    agent.model.script(say("a"))
    await agent.prompt("one")
    await agent.prompt("/count")
    used_in = agent.session.path

    settings.write_text('disabled_extensions = ["counter"]\ntheme = "light"')
    await agent.reopen(session=None, extensions=[])
    await agent.reopen(session=used_in, extensions=[counter])

    assert agent.session.get_state("counter", "kept")["value"] == 1


async def test_disabling_one_extension_does_not_make_the_projects_list_the_users(tmp_path):
    write(tmp_path / "project/.lull/settings.toml", 'disabled_extensions = ["todo"]')
    async with open_agent(cwd=tmp_path / "project", trust=True, extensions=[counter]) as agent:
        await agent.prompt("/extensions disable counter")

        assert agent.session.paths.settings.read_text().strip() == 'disabled_extensions = ["counter"]'


async def test_the_first_format_of_the_disabling_times_is_read(start):
    agent = await start(counter)
    await agent.prompt("/count")
    sample = Path(__file__).with_name("voided-extensions-v1.json")
    shutil.copy(sample, agent.session.paths.sessions / "voided-extensions.json")

    assert [info.state for info in await agent.session.list_sessions()] == [{}]


def test_the_list_that_was_seen_last_is_read_and_an_older_file_has_none(tmp_path):
    """Both samples are of version 1: `listed` came later, and may be absent."""
    for sample, is_new in ("voided-extensions-v1-listed.json", False), ("voided-extensions-v1.json", True):
        shutil.copy(Path(__file__).with_name(sample), tmp_path / voided.FILE)

        assert voided.voided_times(tmp_path).keys() == {"counter"}
        assert voided.void_newly_listed(tmp_path, ["counter"], in_use=()) == is_new


@pytest.mark.parametrize("move", ["navigate_tree", "fork"])
async def test_a_move_into_a_step_takes_its_open_calls_back(agent, move):
    agent.model.script(together(call("bash", command="echo a"), call("bash", command="echo b")), say("ok"), say("ok"))
    await agent.prompt("go")
    first_result = next(entry for entry in agent.session.branch() if entry.role == "toolResult")
    await agent.pi.run_when_idle(lambda ctx: getattr(ctx, move)(first_result.id)).result()
    await agent.reopen()
    await agent.prompt("again")

    assert agent.sent()[2] == "a"
    assert "took this call back" in agent.sent()[3]
    assert agent.notices == []


async def test_adding_a_string_to_the_system_sections_is_reported(agent):
    @agent.pi.on("context")
    def add(event, ctx):
        event.system += "text"

    agent.model.script(say("ok"))
    await agent.prompt("go")

    assert "event.system.append" in agent.errors[0]
    assert "t" not in agent.requests[0].system


async def test_state_refuses_unknown_fields_and_what_would_not_come_back(agent):
    state = agent.pi.register_session_state("kept", Kept)
    misspelt = Kept()
    misspelt.valeu = 1
    for wrong in (misspelt, {"valeu": 1}, Kept({1}), Kept(float("nan")), Kept(date(2020, 1, 2))):
        with pytest.raises(LullError, match=r"no field|plain JSON"):
            await state.set(wrong)
    await state.set(Kept([1], date(2020, 1, 2)))

    assert state.get() == Kept([1], date(2020, 1, 2))


@pytest.mark.filterwarnings("ignore:coroutine")
async def test_a_send_that_is_never_awaited_is_reported(agent):
    agent.pi.send_message("lost")

    assert "pi.send_message() was never awaited" in (await agent.seen("extension_error")).error


async def test_a_filter_cannot_send_through_an_executor(agent):
    @agent.pi.on("synthetic")
    async def echo(event, ctx):
        with pytest.raises(ReentrancyError):
            await asyncio.get_running_loop().run_in_executor(None, lambda: asyncio.run(agent.pi.send_message("inner")))

    await agent.pi.send_message("outer")

    assert [message.text for message in agent.pi.pending_messages()] == ["outer"]


async def test_the_testing_kit_refuses_the_names_that_lull_would():
    async with open_agent(discover_extensions=True) as agent:
        assert {tool.name for tool in agent.session.tools()} >= testing._BUNDLED_TOOLS

    def mine(pi):
        pi.register_command("todo", lambda args, ctx: None)

    with pytest.raises(SetupError, match='"/todo" is taken by a bundled extension'):
        async with open_agent(mine):
            pass
