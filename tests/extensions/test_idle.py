import asyncio
import threading

import pytest

import lull
from lull.testing import call, fail, hang, overflow, overloaded, say, together
from support.agents import Gate, forever, rows, turns, types, when_idle, write


async def test_I1_a_callback_is_never_inline_and_needs_no_further_event(agent):
    seen = []
    handle = agent.pi.run_when_idle(lambda ctx: seen.append(ctx.outcome) or "value")

    assert (seen, handle.state) == ([], "waiting")
    assert await handle.result() == "value"
    assert seen == [None]


async def test_I1_callable_from_setup_tools_handlers_commands_callbacks_and_threads(start):
    def ask(pi, name):
        pi.run_when_idle(lambda ctx: pi.append_entry(name))

    def everywhere(pi):
        ask(pi, "setup")
        pi.register_tool(lambda: ask(pi, "tool") or "ok", name="tool")
        pi.on("agent_end", lambda *_: ask(pi, "handler"))
        pi.register_command("command", lambda *_: ask(pi, "command"))
        pi.run_when_idle(lambda ctx: ask(pi, "callback"))

    agent = await start(everywhere)
    agent.model.script(call("tool"), say("ok"))
    await agent.idle()
    await agent.prompt("go")
    await agent.prompt("/command")
    thread = threading.Thread(target=ask, args=(agent.pi, "thread"))
    thread.start()
    thread.join()
    await agent.idle()

    stored = [row["customType"] for row in rows(agent) if "." not in row.get("customType", ".")]
    assert stored == ["setup", "callback", "tool", "handler", "command", "thread"]


async def test_I2_idle_comes_after_retries_compaction_follow_ups_and_continuations(agent):
    seen, looked_idle = [], []
    agent.model.script(overloaded(), say("a"), overflow(), say("summary"), say("b"), say("c"))
    await agent.session.submit("one")
    await agent.session.submit("two", deliver_as="follow_up")
    await agent.pi.schedule_continuation("three", delay=0.02)
    handle = agent.pi.run_when_idle(lambda ctx: seen.append(len(agent.requests)))
    context = agent.pi.context

    while not types(agent, "agent_settled"):
        looked_idle.append(context.is_idle)
        await asyncio.sleep(0)
    await handle.result()

    assert seen == [6]
    assert agent.sent()[-1] == "three"
    assert not any(looked_idle)


async def test_I2_idle_waits_for_a_shell_command_and_for_handlers(agent):
    gate = Gate()
    agent.pi.on("inbox_enqueued", gate.wait)
    shell = asyncio.create_task(agent.session.submit("!echo from the shell"))
    await agent.seen("tool_execution_start")
    handle = agent.pi.run_when_idle(lambda ctx: ctx.session.branch()[-1].message.text)

    await gate.reached.wait()
    await turns()
    assert handle.state == "waiting"
    gate.open()

    assert (await handle.result()).strip() == "from the shell"
    await shell


async def test_I2_notes_parked_input_and_jobs_do_not_hold_idleness_back(agent):
    agent.model.script(hang())
    await agent.session.submit("go")
    await agent.model.asked()
    await agent.pi.send_user_message("parked")
    await agent.pi.send_message("note")
    agent.pi.schedule_job("later", lambda: None, after=3600)
    agent.session.abort()

    assert await when_idle(agent, lambda ctx: ctx.is_idle)
    assert len(agent.requests) == 1
    assert len(agent.pi.pending_messages()) == 2


async def test_I3_first_in_first_out_and_each_ones_work_ends_before_the_next(agent):
    order = []
    agent.model.script(say("answer"))

    async def first(ctx):
        await agent.pi.send_user_message("work")
        await turns()
        order.append("first")

    agent.pi.run_when_idle(first)
    agent.pi.run_when_idle(lambda ctx: order.append(ctx.session.branch()[-1].message.text))
    agent.pi.run_when_idle(lambda ctx: order.append("third"))
    await agent.idle()

    assert order == ["first", "answer", "third"]


async def test_I3_a_callback_that_asks_for_itself_does_not_starve_the_loop(agent):
    ran = []

    def again(ctx):
        ran.append(agent.pi.run_when_idle(again, cancel_on_abort=True))

    agent.pi.run_when_idle(again)
    await turns(100)
    agent.session.abort()
    await agent.idle()

    assert 1 < len(ran) < 100


async def test_I4_input_waits_for_the_callback_and_follows_the_user_to_the_new_session(agent):
    gate = Gate()
    agent.model.otherwise = say("ok")
    await agent.prompt("before")
    old = agent.session.path

    async def roll_over(ctx):
        await gate.wait()
        await agent.pi.send_user_message("stays behind")
        await ctx.new_session()

    agent.pi.run_when_idle(roll_over)
    await gate.reached.wait()
    await agent.session.submit("typed meanwhile")
    await turns()
    assert len(agent.requests) == 1
    assert "typed meanwhile" in old.read_text()
    gate.open()
    await agent.idle()

    assert agent.sent() == ["typed meanwhile"]
    assert len(agent.requests) == 2
    await agent.reopen(session=old)
    assert [message.text for message in agent.session.pending_messages()] == ["stays behind"]


@pytest.mark.parametrize(("old_lines_lost", "new_is_written"), [(2, False), (1, False), (1, True), (0, True)])
async def test_I4_moved_input_is_in_exactly_one_session_wherever_a_crash_falls(agent, old_lines_lost, new_is_written):
    async def move(ctx):
        await agent.session.submit("typed meanwhile")
        old = ctx.session.path
        await ctx.new_session()
        return old, old.read_text().splitlines(keepends=True), ctx.session.path, agent.stored()

    old, lines, new, moved = await when_idle(agent, move)
    await agent.reopen(session=None)
    new.write_text(moved)
    old.write_text("".join(lines[: len(lines) - old_lines_lost]))
    if not new_is_written:
        new.unlink()

    found = []
    for path in filter(lambda path: path.exists(), (old, new)):
        await agent.reopen(session=path)
        found += [message.text for message in agent.session.pending_messages()]
    assert found == ["typed meanwhile"]


async def test_I4_wait_for_idle_lets_the_callbacks_own_work_through_but_no_other_callback(agent):
    order = []
    agent.model.script(say("one"), say("two"))

    async def converse(ctx):
        for text in ("first", "second"):
            await agent.pi.send_user_message(text)
            await ctx.wait_for_idle()
            order.append(ctx.session.branch()[-1].message.text)

    agent.pi.run_when_idle(converse)
    await when_idle(agent, lambda ctx: order.append("next"))

    assert order == ["one", "two", "next"]


async def test_I5_a_context_outlives_changes_of_session_but_not_its_callback(agent):
    agent.model.otherwise = say("ok")
    await agent.prompt("one")
    first, shown = agent.session.id, []

    async def tour(ctx):
        for change in (ctx.fork, ctx.new_session, lambda: ctx.switch_session(first)):
            assert await change()
            shown.append((await agent.seen("session_start", len(shown) + 2)).session_id == ctx.session.id)
        return ctx, ctx.ui

    handle, waiting = agent.pi.run_when_idle(tour), agent.pi.run_when_idle(lambda ctx: ctx.session.id)
    spent, ui = await handle.result()

    assert shown == [True] * 3
    assert await waiting.result() == first
    for use in (lambda: spent.session, lambda: spent.outcome, lambda: ui.notify("late")):
        with pytest.raises(lull.StaleContextError):
            use()
    with pytest.raises(lull.StaleContextError):
        await spent.new_session()


@pytest.mark.parametrize("gate", ["switch", "fork", "tree", "compact"])
@pytest.mark.parametrize("handler", [lambda event, ctx: event.cancel(), lambda *_: 1 / 0])
async def test_a_change_returns_false_if_a_handler_cancels_it_or_fails(agent, gate, handler):
    agent.model.script(say("ok"))
    await agent.prompt("one")
    before, first = agent.stored(), agent.session.branch()[0].id
    agent.pi.on(f"session_before_{gate}", handler)
    changes = {"switch": "new_session", "fork": "fork", "tree": "navigate_tree", "compact": "compact"}

    assert await when_idle(agent, lambda ctx: getattr(ctx, changes[gate])(*[first] * (gate == "tree"))) is False
    assert agent.stored() == before


async def test_I6_reload_drops_old_callbacks_visibly_and_keeps_messages(start, tmp_path):
    path = write(tmp_path / "grows.py", "def setup(pi): pass")
    agent = await start(path)
    agent.model.script(say("ok"))
    old, contexts = agent.pi, []

    async def reload(ctx):
        contexts.append(ctx)
        path.write_text("def setup(pi): pi.register_tool(lambda: '', name='fresh')")
        await old.send_user_message("carry on")
        return await ctx.reload()

    reloading, dropped = old.run_when_idle(reload), old.run_when_idle(lambda ctx: None, key="too-late")
    await agent.idle()

    assert (await reloading.result(), dropped.state) == (True, "dropped")
    assert "too-late" in agent.notices[0]
    assert agent.sent() == ["carry on"]
    assert "fresh" in [tool.name for tool in agent.requests[0].tools]
    for use in (old.tools, lambda: old.run_when_idle(print), lambda: contexts[0].cwd):
        with pytest.raises(lull.StaleContextError):
            use()
    with pytest.raises(lull.StaleContextError):
        await old.send_message("late")


async def test_I6_continue_with_tells_the_model_of_load_errors(start):
    agent = await start(discover_extensions=True)
    write(agent.home / "extensions/draft.py", "def setup(pi):\n    pi.on('tool_cal', print)")
    agent.model.script(call("reload_runtime", next_step="Try the tool."), say("I see"))

    assert (await agent.prompt("extend yourself")).text == "I see"
    assert "Try the tool." in agent.sent()[-1]
    assert 'draft.py:2: unknown event "tool_cal"' in agent.sent()[-1]


@pytest.mark.parametrize("calls", [("reload_runtime", "roll"), ("roll", "reload_runtime")])
async def test_I7_a_reload_and_a_rollover_of_one_run_both_happen(start, calls):
    agent = await start(discover_extensions=True)
    pi = agent.pi
    pi.register_tool(lambda: pi.run_when_idle(lambda ctx: ctx.new_session()) and "ok", name="roll")
    agent.model.script(together(*map(call, calls)), say("done"), say("again"))

    await agent.prompt("go")

    assert [event.reason for event in agent.events if event.type == "session_start"] == ["startup", "new", "reload"]


async def test_I7_last_yields_only_to_those_that_were_waiting(agent):
    order = []

    def ordinary(ctx):
        order.append("ordinary")
        agent.pi.run_when_idle(lambda ctx: order.append("later"))

    agent.pi.run_when_idle(lambda ctx: order.append("last"), last=True)
    agent.pi.run_when_idle(ordinary)
    await agent.idle()

    assert order == ["ordinary", "last", "later"]


async def test_I8_a_key_joins_a_waiting_callback_of_the_same_extension(start):
    others, ran = [], []
    agent = await start(("other", others.append))

    apis = (agent.pi, agent.pi, others[0])
    handles = [pi.run_when_idle(lambda ctx, n=n: ran.append(n), key="k") for n, pi in enumerate(apis)]
    await agent.idle()

    assert handles[0] is handles[1]
    assert ran == [0, 2]
    assert agent.pi.run_when_idle(print, key="k") is not handles[0]


async def test_I9_a_failing_callback_is_reported_and_the_next_runs(agent):
    failing = agent.pi.run_when_idle(lambda ctx: 1 / 0)

    assert await when_idle(agent, lambda ctx: "ran") == "ran"
    assert failing.state == "failed"
    assert "ZeroDivisionError" in agent.errors[0]
    with pytest.raises(ZeroDivisionError):
        await failing.result()


async def test_I10_callbacks_run_after_an_abort_or_a_failure_unless_they_opt_out(agent):
    agent.model.script(hang(), fail())
    await agent.session.submit("go")
    await agent.model.asked()
    kept, gone = (agent.pi.run_when_idle(lambda ctx: ctx.outcome, cancel_on_abort=flag) for flag in (False, True))
    agent.session.abort()
    assert (await kept.result(), gone.state) == ("aborted", "cancelled")

    await agent.session.submit("again")
    gone = agent.pi.run_when_idle(print, cancel_on_abort=True)
    assert (await when_idle(agent, lambda ctx: ctx.outcome), gone.state) == ("error", "cancelled")


async def test_I10_abort_cancels_a_running_callback_and_its_change(agent):
    agent.model.script(say("ok"), hang())
    await agent.prompt("one")
    before = agent.stored()
    handle = agent.pi.run_when_idle(lambda ctx: ctx.compact())
    await agent.model.asked(2)

    agent.session.abort()
    await agent.idle()

    assert handle.state == "cancelled"
    assert agent.stored() == before


async def test_I11_a_handle_tells_its_state_and_can_cancel(agent):
    running, waiting = agent.pi.run_when_idle(forever), agent.pi.run_when_idle(print)
    await turns()
    assert (running.state, waiting.state) == ("running", "waiting")

    assert waiting.cancel()
    assert running.cancel()
    await agent.idle()

    assert (running.state, waiting.state, running.cancel()) == ("cancelled", "cancelled", False)
    with pytest.raises(lull.LullError, match="cancelled"):
        await waiting.result()


async def test_I11_waiting_for_idleness_from_what_it_waits_for_raises_at_once(agent):
    refused, pi = [], agent.pi

    async def wait(where, *_):
        try:
            await asyncio.wait_for(pi.run_when_idle(lambda ctx: None).result(), 60)
        except lull.ReentrancyError:
            refused.append(where)

    async def tool() -> str:
        await wait("tool")
        spawned.append(pi.spawn(pi.run_when_idle(lambda ctx: "fine").result()))
        return "ok"

    spawned = []
    pi.register_tool(tool)
    pi.on("agent_settled", lambda *_: wait("handler"))
    pi.on("inbox_enqueued", lambda *_: wait("posted"))
    agent.model.script(call("tool"), say("ok"))
    await agent.prompt("go")
    await when_idle(agent, lambda ctx: wait("callback"))

    assert refused == ["posted", "tool", "handler", "callback"]
    assert await spawned[0] == "fine"


async def test_I11_a_tool_cannot_use_the_context_of_the_callback_that_waits_for_it(agent):
    async def converse(ctx):
        async def change() -> str:
            return str(await ctx.new_session())

        agent.pi.register_tool(change)
        await agent.pi.send_user_message("go")
        await ctx.wait_for_idle()

    agent.model.script(call("change"), say("ok"))
    await when_idle(agent, converse)

    assert "waits until the session is idle" in agent.sent()[-1]


async def test_I13_a_continuation_keeps_the_session_busy_and_an_abort_cancels_it(agent):
    await agent.pi.schedule_continuation("much later", delay=3600)
    handle = agent.pi.run_when_idle(lambda ctx: None)
    await turns()
    assert handle.state == "waiting"
    assert "a continuation from test in 1 h 0 min" in (await agent.session.submit("/status")).text

    agent.session.abort()
    await handle.result()
    await agent.reopen()

    assert not agent.requests
    assert not agent.session.pending_messages()
    assert (await agent.seen("inbox_removed")).reason == "cancelled"


@pytest.mark.parametrize("name", ["agent_end", "agent_settled"])
async def test_I10_cancel_on_abort_holds_for_what_the_aborted_runs_handlers_ask_for(agent, name):
    handles = []
    agent.pi.on(name, lambda *_: handles.append(agent.pi.run_when_idle(lambda ctx: None, cancel_on_abort=True)))
    agent.model.script(hang(), say("ok"))
    await agent.session.submit("go")
    await agent.model.asked()

    agent.session.abort()
    await agent.idle()
    await agent.prompt("again")

    assert [handle.state for handle in handles] == ["cancelled", "done"]


async def test_I10_an_abort_during_a_reload_parks_its_continuation(start):
    gate = Gate()
    agent = await start(lambda pi: pi.on("cleanup", lambda *_: None if gate.reached.is_set() else gate.wait()))
    agent.pi.run_when_idle(lambda ctx: ctx.reload("go on"))
    await gate.reached.wait()

    agent.session.abort()
    await agent.idle()

    assert not agent.requests
    assert [(message.text, message.parked) for message in agent.session.pending_messages()] == [("go on", True)]
