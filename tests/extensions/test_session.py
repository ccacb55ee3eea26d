"""What `Session` offers to front ends and embedding programs, and the commands that every one of them has."""

import dataclasses
import inspect

import pytest

import lull
from lull.testing import call, say
from lull_extensions.options import Options
from support.agents import when_idle, write


def texts(agent):
    return [entry.message.text for entry in agent.session.branch() if entry.message]


async def two_exchanges(agent):
    """Returns the ids of the entries, by their text."""
    agent.model.script(say("first answer"), say("second answer"))
    await agent.prompt("first")
    await agent.prompt("second")
    return {entry.message.text: entry.id for entry in agent.session.branch() if entry.message}


def test_open_session_takes_each_option_under_its_name_and_default():
    parameters = inspect.signature(lull.open_session).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    options = {option.name for option in dataclasses.fields(Options)}

    assert parameters.keys() - options == {"dialogs", "on_event"}
    assert options - parameters.keys() == {"interactive", "in_terminal_app", "unattended"}
    assert Options.from_names(defaults) == Options()


@pytest.mark.parametrize("entry", ["second", "first answer"])
async def test_the_fork_command_forks_before_a_prompt_and_after_anything_else(agent, entry):
    ids = await two_exchanges(agent)
    original = agent.session.id

    await agent.prompt(f"/fork {ids[entry]}")

    assert agent.session.id != original
    assert texts(agent) == ["first", "first answer"]


async def test_fork_on_a_context_keeps_the_prompt(agent):
    ids = await two_exchanges(agent)

    await when_idle(agent, lambda ctx: ctx.fork(ids["second"]))

    assert texts(agent) == ["first", "first answer", "second"]


async def test_an_argument_hint_reaches_front_ends_and_help(start, tmp_path):
    write(tmp_path / "home/prompts/greet.md", "---\ndescription: Greets\nargument-hint: NAME\n---\nHello, $1.")
    agent = await start()
    agent.pi.register_command("open", lambda args, ctx: None, argument_hint="FILE")

    hints = {command.name: command.argument_hint for command in agent.session.commands()}

    assert (hints["greet"], hints["open"], hints["new"]) == ("NAME", "FILE", "")
    assert "Greets (/greet NAME)" in (await agent.prompt("/help")).text


async def test_the_core_commands_cannot_be_disabled_or_replaced(start, tmp_path):
    write(tmp_path / "home/settings.toml", 'disabled_extensions = ["core_commands", "lull", "permissions"]')
    agent = await start(write(tmp_path / "core_commands.py", "def setup(pi): ..."), permissions=None)

    assert (await agent.prompt("/reload")).text == "Reloaded."
    assert (await agent.prompt("/status")).text == "Idle."
    assert 'unknown extension "lull"' in (await agent.prompt("/extensions disable lull")).error


async def test_what_the_core_commands_may_do_needs_trust(agent):
    agent.pi.register_command("off", lambda args, ctx: ctx.set_extension_enabled("permissions", False))

    with pytest.raises(lull.NotPermittedError):
        agent.pi.set_project_trust(True)
    with pytest.raises(lull.NotPermittedError):
        agent.pi.pending_messages(everyone=True)
    assert "needs trust" in (await agent.prompt("/off")).error
    assert agent.session.extensions()[0].state == "loaded"


async def test_what_an_embedder_registers_is_used_and_outlasts_a_reload(agent):
    api = agent.session.api
    api.register_tool(lambda: "pong", name="ping")
    api.on("tool_result", lambda event, ctx: setattr(event, "text", event.text.upper()))
    agent.model.script(call("ping"), say("ok"))

    await agent.prompt("/reload")
    await agent.prompt("go")

    assert agent.sent()[-1] == "PONG"


async def test_a_load_failure_says_as_data_that_a_module_is_missing(start, tmp_path):
    needy = write(tmp_path / "needy.py", "import no_such_module")
    agent = await start(needy, write(tmp_path / "broken.py", "1 / 0"), strict=False)

    missing, broken = agent.session.load_failures()

    assert missing.missing_module
    assert missing.cause == "needy.py:1: ModuleNotFoundError: No module named 'no_such_module'"
    assert missing.error.endswith(f"lull ext install --deps-only {needy}")
    assert not broken.missing_module
    assert broken.error == broken.cause


async def test_the_permission_mode_is_read_as_data(start):
    agent = await start(permissions="edits")
    assert agent.session.permission_mode == "edits"

    await agent.prompt("/permissions ask")
    await agent.prompt("/reload")
    assert agent.session.permission_mode == "ask"

    await agent.prompt("/extensions disable permissions")
    assert agent.session.permission_mode is None


async def test_a_notification_and_a_commands_answer_can_be_marked_as_a_diff(agent):
    agent.pi.register_command("changes", lambda args, ctx: lull.CommandResult("+b", kind="diff"))
    ui = agent.pi.context.ui

    ui.notify("+a", kind="diff")
    await agent.prompt("/changes")
    ui.notify("diff --git is only text here")

    assert [event.kind for event in agent.events if event.type == "notification"] == ["diff", "diff", "text"]
    with pytest.raises(ValueError, match="kind must be one of text, diff"):
        ui.notify("x", kind="table")


async def test_a_tool_has_a_label_and_a_subject_whose_failure_is_told_once(agent):
    def fetch(url: str) -> str:
        return url

    agent.pi.register_tool(fetch, label="Fetch", subject=lambda args: args["url"].removeprefix("https://"))
    tool = agent.session.tool("fetch")

    assert (tool.label, agent.session.tool("ls").label) == ("Fetch", "ls")
    assert tool.subject({"url": "https://example.org"}) == "example.org"
    assert [tool.subject({"url": 1}), tool.subject({"url": 1})] == ["url=1", "url=1"]
    assert len(agent.errors) == 1


async def test_a_state_knows_the_entries_that_changed_it(agent):
    @dataclasses.dataclass
    class Count:
        value: int = 0

    mine = agent.pi.register_session_state("mine", Count)
    other = agent.pi.register_session_state("other", Count)

    await mine.set(Count(1))
    await other.set(Count(1))
    agent.pi.append_entry("note")

    assert [mine.changed_in(entry) for entry in agent.session.branch()[-3:]] == [True, False, False]


async def test_a_process_that_an_extension_left_behind_ends_with_the_session(agent):
    pid = int((await agent.pi.exec("sleep 40 >/dev/null 2>&1 & echo $!")).output)
    assert is_running(pid)

    await agent.session.close()

    assert not is_running(pid)


def is_running(pid):
    state = lull.run_program(["ps", "-o", "stat=", "-p", str(pid)]).stdout.strip()
    return bool(state) and not state.startswith(b"Z")
