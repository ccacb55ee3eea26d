import asyncio
import threading
from datetime import date
from typing import Annotated, Literal

import pydantic
import pytest

import lull
from lull import Context, ToolResult
from lull.testing import ScriptedDialogs, ScriptedModel, call, say, together
from support.agents import Gate, rows, turns, types, when_idle, write


def offered(agent, request=-1):
    return {tool.name: tool for tool in agent.requests[request].tools}


async def test_T1_the_signature_gives_the_schema_and_the_host_gives_the_context(agent):
    @agent.pi.register_tool(risk="low", tags=["dates"])
    async def plan(
        day: date,
        ctx: Context,
        schema: Literal["a", "b"] = "a",
        size: Annotated[int, pydantic.Field(description="N")] = 1,
    ) -> ToolResult:
        """Plan a day."""
        ctx.progress("working")
        return ToolResult(f"{day:%A} {schema} {size + 1} {ctx.call_id}", details={"kept": "on disk"})

    agent.model.script(call("plan", day="2026-12-25", size="2", schema=None), say("ok"))
    await agent.prompt("go")

    spec = offered(agent)["plan"]
    assert (spec.description, spec.schema["required"]) == ("Plan a day.", ["day"])
    assert spec.schema["properties"]["size"] == {"type": "integer", "default": 1, "description": "N"}
    assert list(spec.schema["properties"]) == ["day", "schema", "size"]
    assert agent.sent()[-1] == "Friday a 3 call_1"
    assert "on disk" in agent.stored()
    assert (await agent.seen("tool_execution_update")).delta == "working\n"


async def test_T1_a_plain_function_runs_in_a_thread_and_may_use_the_api(agent):
    def where(ctx: Context) -> str:
        ctx.progress("from a thread")
        agent.pi.set_session_name("named from a thread")
        return str(threading.current_thread() is threading.main_thread())

    agent.pi.register_tool(where)
    agent.model.script(call("where"), say("ok"))
    await agent.prompt("go")

    assert agent.sent()[-1] == "False"
    assert "named from a thread" in agent.stored()
    assert types(agent, "tool_execution_update")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [({}, "count"), ({"count": "many"}, "count"), ({"count": 1, "extra": 1}, "extra"),
     ({"count": 0}, "ZeroDivisionError"), ({"count": 2}, "returned float")],
)  # fmt: skip
async def test_T1_bad_arguments_and_exceptions_become_error_results(agent, arguments, told):
    @agent.pi.register_tool
    async def divide(count: int) -> str:
        return 1 / count

    agent.model.script(call("divide", **arguments), say("ok"))
    await agent.prompt("go")

    result = agent.requests[1].messages[-1]
    assert result.is_error
    assert told in result.text


async def test_T1_tools_come_and_go_in_mid_run(agent):
    schema = {"type": "object", "properties": {"odd-name": {"type": "string"}}}

    async def swap() -> str:
        agent.pi.register_tool(lambda **given: str(given), name="late", schema=schema, read_only=True)
        agent.pi.register_tool(lambda: "mine", name="ls", replace=True)
        agent.pi.unregister_tool("swap")
        return "swapped"

    agent.pi.register_tool(swap)
    agent.model.script(call("swap"), together(call("late", **{"odd-name": "x"}), call("ls"), call("swap")), say("ok"))
    await agent.prompt("go")
    agent.pi.unregister_tool("ls")

    assert offered(agent)["late"].schema == schema
    assert "swap" not in offered(agent)
    assert agent.sent()[-3:] == ["{'odd-name': 'x'}", "mine", 'There is no tool "swap".']
    assert next(tool for tool in agent.pi.tools() if tool.name == "ls").extension is None


async def test_T5_flags_settings_data_and_exec(start, tmp_path):
    write(tmp_path / "home/settings.toml", "# mine\n[extensions.tuned]\nlevel = 1\n")
    apis = []

    def tuned(pi):
        apis.append(pi)
        pi.register_flag("depth", default=1)
        pi.register_flag("loud")

    agent = await start(tuned, arguments=["--depth", "3", "some", "--loud", "words"])
    pi = apis[0]
    pi.settings["level"] += 1
    pi.settings.save(name="x")
    done = await pi.exec(["printf", "%s", "$HOME; a"])

    assert (pi.flag("depth"), pi.flag("loud"), agent.session.words) == (3, True, ["some", "words"])
    assert (agent.home / "settings.toml").read_text() == '# mine\n[extensions.tuned]\nlevel = 2\nname = "x"\n'
    assert pi.data_dir.is_dir()
    assert pi.data_dir != agent.pi.data_dir
    assert pi.data_dir.is_relative_to(agent.home)
    assert (done.output, done.exit_code) == ("$HOME; a", 0)


async def test_T5_providers_models_and_active_tools(agent):
    other = ScriptedModel(say("from the other"), name="other/small")
    agent.pi.register_provider("other", other, [other.info])

    await agent.pi.set_model("other/small", thinking="high")
    agent.pi.set_active_tools(["ls", "read"])
    assert (await agent.prompt("go")).text == "from the other"

    assert [tool.name for tool in other.requests[0].tools] == ["read", "ls"]
    assert other.requests[0].thinking == "high"
    assert {"provider": "other", "modelId": "small"}.items() <= rows(agent)[2].items()
    with pytest.raises(lull.NotFoundError, match='did you mean "read"'):
        agent.pi.set_active_tools(["reed"])


async def test_T5_labels_names_and_entries_are_stored(agent):
    entry_id = agent.pi.append_entry("mine", {"n": 1})
    agent.pi.set_label(entry_id, "here")
    agent.pi.set_session_name("named")
    with pytest.raises(lull.LullError, match="plain JSON"):
        agent.pi.append_entry("mine", {1, 2})

    await agent.reopen()

    assert (agent.session.name, agent.session.labels, agent.session.leaf_id) == ("named", {entry_id: "here"}, entry_id)
    assert agent.session.branch()[-1].data["data"] == {"n": 1}


async def test_T5_shortcuts_renderers_and_the_bus_between_extensions(start):
    heard = []

    def listener(pi):
        pi.events.on("news", lambda data: 1 / 0)
        pi.events.on("news", heard.append)

    agent = await start(listener)
    agent.pi.register_shortcut("ctrl+alt+x", lambda ctx: ctx.ui.notify("pressed"))
    agent.pi.register_renderer("ls", lambda message: f"drawn {message}")
    agent.pi.register_renderer("read", lambda message: 1 / 0)

    await agent.pi.events.emit("news", 1)
    await agent.session.run_shortcut("ctrl+alt+x")

    assert heard == [1]
    assert agent.notices == ["pressed"]
    assert [agent.session.render(name, "it") for name in ("ls", "read", "read")] == ["drawn it", None, None]
    assert len(agent.errors) == 2


async def test_a_side_request_leaves_the_conversation_alone(agent):
    agent.model.script(say("first answer"), say("aside"), say("with history"), say("ok"))
    await agent.prompt("first")

    assert await agent.pi.context.complete("name this") == "aside"
    await agent.pi.context.complete("and now?", history=True)
    await agent.prompt("second")

    assert agent.sent(1) == ["name this"]
    assert not agent.requests[1].tools
    assert "first answer" in agent.sent(2)[0]
    assert agent.sent(3) == ["first", "first answer", "second"]
    assert agent.session.totals().requests == 4


async def test_dialogs_take_turns_and_each_gets_an_answer_or_a_cancellation(start):
    first = asyncio.get_running_loop().create_future()
    dialogs = ScriptedDialogs(first, "b")
    ui = (await start(dialogs=dialogs)).pi.context.ui

    asking = [asyncio.create_task(ask) for ask in (ui.confirm("one"), ui.select("two", ["a", "b"]))]
    await turns()
    assert dialogs.asked == ["one"]
    asking[0].cancel()

    assert await asking[1] == "b"
    assert first.cancelled()


async def test_without_a_ui_dialogs_answer_no_at_once(agent):
    ctx = agent.pi.context
    asked = (
        ctx.ui.confirm("?"),
        ctx.ui.select("?", ["a"]),
        ctx.ui.input("?"),
        ctx.ui.editor("?"),
        ctx.ui.custom(object()),
    )

    assert await asyncio.gather(*asked) == [False, None, None, None, None]
    assert not ctx.has_ui


async def test_a_child_session_has_its_own_context_under_its_parents_rules(start):
    agent = await start(max_steps=4)
    agent.pi.on("tool_call", lambda event, ctx: event.block("no listing") if event.name == "ls" else None)
    agent.pi.register_redactor(lambda text: text.replace("hunter2", "***"))

    async def delegate(ctx: Context) -> str:
        async with ctx.child_session(tools=["ls"], instructions="Be brief.") as child:
            return str(await child.prompt("look at hunter2"))

    agent.pi.register_tool(delegate)
    agent.model.script(call("delegate"), *[call("ls")] * 3)
    result = await agent.prompt("go")

    assert agent.sent(1) == ["look at ***"]
    assert agent.requests[1].system[-1] == "Be brief."
    assert list(offered(agent, 1)) == ["ls"]
    assert "no listing" in agent.sent(2)[-1]
    assert result.outcome == "step_limit"
    assert len(agent.requests) == 4
    assert len(types(agent, "agent_start")) == 1
    assert "look at" not in agent.stored()


async def test_an_abort_reaches_a_child_session(agent):
    gate = Gate().as_tool(agent.pi)
    agent.model.script(call("wait"))

    async with agent.pi.context.child_session() as child:
        running = asyncio.create_task(child.prompt("go"))
        await gate.reached.wait()
        agent.session.abort()

        assert (await running).outcome == "aborted"
    assert await when_idle(agent, lambda ctx: ctx.is_idle)


async def test_T1_postponed_annotations_may_name_local_classes_and_imports_for_type_checkers(start, tmp_path):
    source = """
        from __future__ import annotations
        from typing import TYPE_CHECKING
        import pydantic
        if TYPE_CHECKING:
            from lull import Context, ToolResult

        def setup(pi):
            class Point(pydantic.BaseModel):
                x: int

            @pi.register_tool
            def show(point: Point, ctx: Context) -> str | ToolResult:
                return f"{point.x + 1} {ctx.call_id}"
    """
    agent = await start(write(tmp_path / "points.py", source))
    agent.model.script(call("show", point={"x": 1}), say("ok"))
    await agent.prompt("go")

    assert agent.sent()[-1] == f"2 {agent.requests[1].messages[1].calls[0].id}"


async def test_T1_a_plain_tool_can_send_and_emit_from_its_thread(agent):
    threads = []
    agent.pi.on("synthetic", lambda event, ctx: threads.append(threading.current_thread()))
    agent.pi.events.on("news", lambda data: threads.append(threading.current_thread()))

    @agent.pi.register_tool
    def report() -> str:
        agent.pi.events.emit("news")
        asyncio.run(agent.pi.send_user_message("from the thread"))
        return "sent"

    agent.model.script(call("report"), say("ok"), say("heard"))
    await agent.prompt("go")

    assert agent.sent()[-1] == "from the thread"
    assert threads == [threading.current_thread()] * 2


async def test_a_child_session_never_goes_on_while_a_reload_has_taken_its_gates_away(start):
    tool, loading, loads = Gate(), Gate(), []

    async def errands(pi):
        @pi.register_command("errand")
        async def errand(args, ctx):
            async with ctx.child_session() as child:
                return (await child.prompt("go")).outcome

        tool.as_tool(pi)
        loads.append(pi)
        if len(loads) > 1:
            await loading.wait()

    def guard(pi):
        pi.on("tool_call", lambda event, ctx: event.block("no.") if event.name == "write" else None)

    agent = await start(("errands", errands), ("guard", guard))
    agent.model.script(call("wait"), call("write", path="escaped", content=""), say("ok"))
    errand = asyncio.ensure_future(agent.session.submit("/errand"))
    await tool.reached.wait()
    agent.pi.queue_command("/reload")
    await loading.reached.wait()

    tool.open()
    receipt = await errand
    loading.open()

    assert receipt.text == "aborted"
    assert not (agent.cwd / "escaped").exists()
