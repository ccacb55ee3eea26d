import asyncio
import os
import sys
import time

import pytest

import lull
from lull.testing import call, hang, open_agent, say
from support.agents import forever, turns, types, when_idle, write

TELLS = "def setup(pi):\n    pi.on('before_agent_start', lambda event, ctx: event.append(pi.id))\n"


async def test_L1_sources_load_in_order_and_the_host_binds_each_id(start, tmp_path, monkeypatch):
    write(tmp_path / "site/shipped/__init__.py", "from shipped.inner import setup")
    write(tmp_path / "site/shipped/inner.py", TELLS)
    write(tmp_path / "site/shipped-1.dist-info/METADATA", "Name: shipped\nVersion: 1\n")
    write(tmp_path / "site/shipped-1.dist-info/entry_points.txt", "[lull.extensions]\nfrom_package = shipped\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    write(tmp_path / "home/extensions/mine/__init__.py", TELLS)
    write(tmp_path / "project/.lull/extensions/a_project.py", TELLS)
    agent = await start(write(tmp_path / "given.py", TELLS), discover_extensions=True, trust=True)
    agent.model.script(say("ok"))

    await agent.prompt("go")

    assert agent.sent() == ["go", "from_package", "mine", "a_project", "given"]
    assert agent.session.extensions()[0].source == "bundled"
    with pytest.raises(AttributeError):
        agent.pi.id = "permissions"


async def test_L1_a_project_loads_only_once_it_is_trusted(start, tmp_path):
    write(tmp_path / "project/.lull/extensions/theirs.py", TELLS)
    agent = await start(discover_extensions=True)
    agent.model.script(say("ok"), say("ok"))

    await agent.prompt("one")
    await agent.prompt("/trust")
    await agent.prompt("two")

    assert "not loaded until you trust it" in agent.notices[0]
    assert agent.sent() == ["one", "ok", "two", "theirs"]


async def test_L1_a_file_named_like_a_library_does_not_hide_it(start, tmp_path):
    source = "import json\ndef setup(pi):\n    pi.register_command('dump', lambda args, ctx: json.dumps([args]))"
    agent = await start(write(tmp_path / "json.py", source))

    assert (await agent.prompt("/dump x")).text == '["x"]'


async def test_L2_a_failed_setup_registers_nothing_and_others_load(start, tmp_path):
    broken = """
        def setup(pi):
            pi.on("before_agent_start", lambda event, ctx: event.append("half"))
            pi.register_tool(lambda: "x", name="half")
            pi.register_command("half", lambda args, ctx: None)
            pi.set_active_tools([])
            pi.run_when_idle(lambda ctx: ctx.ui.notify("half"))
            raise ValueError("no luck")
    """
    agent = await start(write(tmp_path / "broken.py", broken), write(tmp_path / "fine.py", TELLS), strict=False)
    agent.model.script(say("ok"))

    await agent.prompt("go")

    assert agent.errors == ["broken: broken.py:7: ValueError: no luck"]
    assert agent.sent() == ["go", "fine"]
    assert not agent.notices
    assert [tool.name for tool in agent.requests[0].tools] == ["read", "write", "edit", "bash", "grep", "find", "ls"]
    assert "half" not in [command.name for command in agent.session.commands()]


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("def setup(pi:\n", "bad.py:1: SyntaxError"),
        ("x = 1\n", "bad.py: it has no setup function"),
        ("import sys\nsys.exit(3)\n", "bad.py:2: it called sys.exit(3)"),
        ("import not_installed_anywhere\n", "lull ext install"),
        ("def setup(): pass\n", "setup must take (pi)"),
        ("def setup(pi):\n    pi.on('tool_call')\n", "was given no function"),
        (
            "def setup(pi):\n    pi.on('tool_cal', print)\n",
            'bad.py:2: unknown event "tool_cal"; did you mean "tool_call"?',
        ),
    ],
)
async def test_L2_without_a_terminal_a_failed_load_is_fatal(start, tmp_path, source, told):
    with pytest.raises(lull.SetupError) as raised:
        await start(write(tmp_path / "bad.py", source))

    assert told in str(raised.value)
    assert "\n" not in str(raised.value)


def untyped(x): ...
def starred(*names: str): ...
def opaque(lock: asyncio.Lock): ...
def generator(event, ctx):
    yield


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        (lambda pi: pi.on("agent_ends", lambda event, ctx: None), 'did you mean "agent_end"'),
        (lambda pi: pi.on("agent_end", lambda event: None), r"must take \(event, ctx\)"),
        (lambda pi: pi.on("agent_end", generator), "generator"),
        (lambda pi: pi.register_command("x", lambda ctx: None), r"must take \(args, ctx\)"),
        (lambda pi: pi.register_command("a b", lambda args, ctx: None), "cannot name a command"),
        (lambda pi: pi.register_command("x", lambda args, ctx: None, required_scopes=["root"]), "unknown scope"),
        (lambda pi: [pi.register_command("x", lambda args, ctx: None) for _ in "12"], "taken by test"),
        (lambda pi: pi.register_tool(lambda: "", name="read"), "taken by Lull"),
        (lambda pi: pi.register_tool(lambda: ""), "cannot name a tool"),
        (lambda pi: pi.register_tool(lambda: "", name="x", risk="none"), "risk must be"),
        (lambda pi: pi.register_tool(untyped), "no schema"),
        (lambda pi: pi.register_tool(starred), "no schema"),
        (lambda pi: pi.register_tool(opaque), "no schema"),
        (lambda pi: pi.register_tool(lambda a, b: "", name="x", schema={"properties": {"a": {}}}), "disagree"),
        (lambda pi: pi.register_flag("model"), "taken by Lull"),
        (lambda pi: pi.register_redactor(forever), "cannot be async"),
        (lambda pi: pi.run_when_idle(lambda: None), r"must take \(ctx\)"),
        (lambda pi: pi.schedule_job("x", lambda: None), "after= or every="),
    ],
)
async def test_L3_mistakes_fail_when_registered(agent, mistake, told):
    with pytest.raises(lull.RegistrationError, match=told):
        mistake(agent.pi)


async def test_L4_a_change_of_session_does_not_reload(start):
    heard, apis = [], []

    def watcher(pi):
        apis.append(pi)
        for name in ("session_start", "session_shutdown"):
            pi.on(name, lambda event, ctx: heard.append((event.type, event.reason, ctx.session.id)))

    agent = await start(watcher)
    first = agent.session.id
    await agent.prompt("/new")
    await apis[0].send_message("for the new one")

    assert len(apis) == 1
    assert "for the new one" in agent.stored()
    assert heard == [
        ("session_start", "startup", first),
        ("session_shutdown", "new", first),
        ("session_start", "new", agent.session.id),
    ]


async def test_L4_no_message_is_admitted_before_every_filter_is_in_place(start):
    async def early(pi):
        with pytest.raises(lull.AdmissionError, match="session_start"):
            await pi.send_message("from setup")
        pi.spawn(pi.send_message("secret from a task"))

    async def slow_filter(pi):
        await turns()
        pi.on("synthetic", lambda event, ctx: setattr(event, "text", event.text.replace("secret", "note")))

    agent = await start(early, slow_filter)
    await agent.seen("inbox_enqueued")

    assert "note from a task" in agent.stored()
    assert "secret" not in agent.stored()


async def test_L5_reload_reads_submodules_afresh_though_size_and_time_are_the_same(start, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    source = "from . import words\ndef setup(pi):\n    pi.register_command('word', lambda args, ctx: words.WORD)"
    write(tmp_path / "pack/__init__.py", source)
    words = write(tmp_path / "pack/words.py", "WORD = 'old'")
    agent, before = await start(tmp_path / "pack"), words.stat()

    words.write_text("WORD = 'new'")
    os.utime(words, ns=(before.st_atime_ns, before.st_mtime_ns))
    await agent.prompt("/reload")

    assert (await agent.prompt("/word")).text == "new"


async def test_L5_the_last_working_version_stays_on(start, tmp_path):
    source = "from .rule import guard\ndef setup(pi):\n    pi.on('tool_call', guard)"
    write(tmp_path / "guard/__init__.py", source)
    write(tmp_path / "guard/rule.py", "def guard(event, ctx):\n    event.block('guarded')")
    agent = await start(tmp_path / "guard")
    agent.model.script(call("write", path="x", content="x"), say("ok"))

    write(tmp_path / "guard/rule.py", "def guard(:")
    await agent.prompt("/reload")
    await agent.prompt("/reload")
    await agent.prompt("go")

    assert "guard/rule.py:1: SyntaxError" in agent.errors[0]
    assert "last working version" in agent.errors[0]
    assert "guarded" in agent.sent()[-1]
    assert not (agent.cwd / "x").exists()


async def test_L6_tasks_end_with_their_generation_or_their_session(start):
    from_setup = []
    agent = await start(("long", lambda pi: from_setup.append(pi.spawn(forever()))))
    later = agent.pi.spawn(forever())

    await agent.prompt("/new")
    assert later.cancelled()
    assert not from_setup[0].done()

    await agent.prompt("/reload")
    assert from_setup[0].cancelled()
    assert not from_setup[1].done()


@pytest.mark.parametrize("error", [ValueError("boom"), SystemExit(1), KeyboardInterrupt(), GeneratorExit()])
async def test_L6_no_error_in_extension_code_ends_the_session(agent, error):
    def raises(*_):
        raise error

    async def raises_later(*_):
        await asyncio.sleep(0)
        raise error

    async def tool() -> str:
        raise error

    agent.pi.spawn(raises_later())
    agent.pi.on("turn_start", raises)
    agent.pi.on("agent_end", raises_later)
    agent.pi.run_when_idle(raises)
    agent.pi.register_command("bad", raises_later)
    agent.pi.register_tool(tool)
    agent.pi.register_tool(lambda: raises(), name="threaded")
    agent.model.script(call("tool"), call("threaded"), say("still here"))

    assert (await agent.prompt("/bad")).outcome == "error"
    assert (await agent.prompt("go")).text == "still here"
    during = {event.during for event in agent.events if event.type == "extension_error"}
    assert during >= {"a task", "turn_start", "agent_end", "run_when_idle", "/bad"}
    assert [message.is_error for message in agent.requests[-1].messages if message.role == "toolResult"] == [True, True]


async def test_L6_an_embedders_loop_is_left_alone(start):
    loop = asyncio.get_running_loop()
    before = loop.get_task_factory(), loop.get_exception_handler(), sys.stdout

    await start()

    assert (loop.get_task_factory(), loop.get_exception_handler(), sys.stdout) == before


HANDLERS = ["agent_start", "before_agent_start", "turn_start", "context", "message_update", "message_end", "tool_call"]
HANDLERS += ["tool_result", "tool_execution_end", "turn_end", "agent_end", "agent_settled", "inbox_enqueued"]


@pytest.mark.parametrize("name", HANDLERS)
async def test_L7_abort_frees_the_session_from_a_handler_that_refuses_to_end(agent, name, monkeypatch):
    reached, released = asyncio.Event(), asyncio.Event()

    async def stubborn(event, ctx):
        if reached.is_set():
            return
        reached.set()
        while not released.is_set():
            try:
                await released.wait()
            except asyncio.CancelledError:
                continue

    agent.pi.on(name, stubborn)
    agent.model.script(call("ls"))
    agent.model.otherwise = say("ok")
    await agent.session.submit("go")
    await reached.wait()
    assert f"the {name} handler of test" in agent.session.status()

    agent.session.abort()
    await agent.idle()

    assert (await agent.prompt("again")).text == "ok"
    assert len(types(agent, "agent_start")) == len(types(agent, "agent_end"))
    released.set()


async def test_L7_abort_cancels_a_command_and_an_input_handler(agent):
    agent.pi.register_command("stuck", forever)
    agent.pi.on("input", forever)
    command, prompt = (asyncio.create_task(agent.session.submit(text)) for text in ("/stuck", "hello"))
    await turns()

    agent.session.abort()

    assert (await command).error == "/stuck was cancelled"
    with pytest.raises(lull.AdmissionError, match="stopped"):
        await prompt
    assert agent.session.status() == []
    assert agent.stored() == ""


async def test_L7_a_handler_that_blocks_the_loop_is_named(agent):
    async def blocks(event, ctx):
        await asyncio.sleep(0)
        time.sleep(0.6)

    agent.pi.on("agent_end", blocks)
    agent.model.script(say("ok"))

    await agent.prompt("go")

    assert any(text.startswith("test blocked the app") and "agent_end handler" in text for text in agent.notices)


async def test_closing_does_not_wait_for_a_hanging_run_or_handler(start):
    agent = await start()
    agent.pi.on("agent_end", forever)
    agent.model.script(hang("so far"))
    await agent.session.submit("go")
    await agent.seen("message_update")

    await agent.reopen()

    assert agent.session.branch()[-1].message.text == "so far"


async def test_extensions_lists_state_source_and_errors(start, tmp_path):
    write(tmp_path / "home/extensions/bad.py", "def setup(pi): 1 / 0")
    write(tmp_path / "home/extensions/fine.py", TELLS)
    agent = await start(discover_extensions=True, strict=False)
    agent.model.otherwise = say("ok")

    await agent.prompt("/extensions disable fine")
    await agent.prompt("one")
    listed = (await agent.prompt("/extensions")).text
    await agent.prompt("/extensions enable fine")
    await agent.prompt("two")

    assert "bad: failed, user" in listed
    assert "bad.py:1: ZeroDivisionError" in listed
    assert "fine: disabled" in listed
    assert agent.sent() == ["one", "ok", "two", "fine"]
    assert await when_idle(agent, lambda ctx: ctx.outcome) == "done"


async def test_L6_a_lambda_that_spawns_a_task_has_returned(start):
    agent = await start(lambda pi: pi.on("agent_start", lambda event, ctx: pi.spawn(forever())))
    agent.model.script(say("ok"))

    assert (await agent.prompt("go")).text == "ok"
    assert not (await when_idle(agent, lambda ctx: agent.pi.spawn(forever()))).done()


async def test_L6_the_error_of_a_task_group_names_its_cause(agent):
    async def wrong():
        raise ValueError("the real cause")

    async def both():
        async with asyncio.TaskGroup() as group:
            group.create_task(wrong())

    agent.pi.spawn(both())

    assert "ValueError: the real cause" in (await agent.seen("extension_error")).error


async def test_L7_one_abort_is_enough_however_many_notices_wait_for_a_hanging_handler(agent, monkeypatch):
    monkeypatch.setattr("lull_extensions.dispatch.SECOND_CHANCE_SECONDS", 0.01)
    hanging, heard = asyncio.Event(), []

    @agent.pi.register_tool
    async def chatter(ctx: lull.Context) -> str:
        for number in range(50):
            ctx.progress(str(number))
        return await forever()

    agent.pi.on("tool_execution_update", lambda *_: hanging.set() or forever())
    agent.pi.on("tool_execution_update", lambda event, ctx: heard.append(event.delta))
    agent.model.script(call("chatter"))
    await agent.session.submit("go")
    await hanging.wait()

    agent.session.abort()
    await agent.idle()

    assert len(heard) == 50


async def test_an_extension_with_a_flag_that_lull_took_later_loads_with_a_warning(start):
    def trees(pi):
        pi.register_flag("worktree", default="none")
        pi.register_command("which")(lambda args, ctx: pi.flag("worktree"))

    agent = await start(trees)

    assert (await agent.prompt("/which")).text == "none"
    assert any("--worktree is now Lull's own flag, so trees gets only" in notice for notice in agent.notices)


async def test_an_extension_named_like_a_test_is_warned_of_at_each_load_and_a_real_test_is_not(tmp_path):
    folder = tmp_path / "home/extensions"
    skipped = [write(folder / "test_kit/__init__.py", TELLS).parent, write(folder / "test_watch.py", TELLS)]
    write(folder / "test_real.py", "from watch import setup\ndef setup():\n    pass\n")

    async with open_agent(folder=tmp_path, discover_extensions=True) as agent:
        await agent.prompt("/reload")

        warned = [text.partition(": not loaded")[0] for text in agent.notices if ": not loaded" in text]
        assert warned == [str(path) for path in skipped] * 2
