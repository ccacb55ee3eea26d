import asyncio

import pytest

import lull
from lull import CommandResult
from lull.testing import hang, say
from support.agents import turns, write


async def test_T2_a_command_runs_at_once_in_mid_run(agent):
    @agent.pi.register_command("peek", complete=lambda prefix: [prefix + "x"])
    async def peek(args, ctx):
        return f"{args}: idle={ctx.is_idle}"

    agent.model.script(hang())
    await agent.session.submit("go")
    await agent.model.asked()

    assert (await agent.session.submit("/peek  a b")).text == "a b: idle=False"
    assert agent.notices == ["a b: idle=False"]
    assert "peek" not in agent.stored()
    assert await agent.session.completions("peek", "a") == ["ax"]


async def test_T2_a_command_can_start_a_run(agent):
    agent.pi.register_command("review", lambda args, ctx: CommandResult(f"Review {args}.", continue_agent=True))
    agent.pi.register_command("odd", lambda args, ctx: 42)
    agent.model.script(say("fine"))

    assert (await agent.prompt("/review x.py")).text == "fine"
    assert agent.sent() == ["Review x.py."]
    assert "returned int" in (await agent.prompt("/odd")).error


async def test_T3_a_commands_changes_wait_their_turn(agent):
    order, release = [], asyncio.Event()

    async def fresh(args, ctx):
        await ctx.new_session()
        order.append("changed")

    agent.pi.register_command("fresh", fresh)
    agent.model.script(say("answer", hold=release))
    await agent.session.submit("go")
    agent.pi.run_when_idle(lambda ctx: order.append(ctx.session.branch()[-1].message.text))
    command = asyncio.create_task(agent.session.submit("/fresh"))
    await turns()
    assert not order
    assert [handle.name for handle in agent.session.waiting_callbacks()] == ["callback", "/fresh"]

    release.set()
    await command

    assert order == ["answer", "changed"]
    assert agent.session.branch() == []


async def test_T3_a_queued_command_holds_its_turn(agent):
    order, kept = [], []

    async def twice(args, ctx):
        kept.append(ctx)
        for _ in "12":
            order.append(await ctx.new_session())

    agent.pi.register_command("twice", twice)
    handle = agent.pi.queue_command("/twice")
    agent.pi.run_when_idle(lambda ctx: order.append("next"))
    await agent.idle()

    assert order == [True, True, "next"]
    assert handle.state == "done"
    with pytest.raises(lull.StaleContextError):
        await kept[0].new_session()


async def test_T4_a_command_never_reaches_the_model_by_accident(agent):
    agent.model.otherwise = say("ok")
    for text in ("/reload", " /new now", "/quit"):
        with pytest.raises(lull.AdmissionError, match="queue_command"):
            await agent.pi.send_user_message(text)
    with pytest.raises(lull.NotFoundError, match='did you mean "/reload"'):
        agent.pi.queue_command("/relod")
    with pytest.raises(lull.NotFoundError, match='did you mean "/compact"'):
        await agent.prompt("/compcat")

    await agent.pi.send_user_message("/reload", literal=True)
    await agent.prompt("/usr/bin/env is missing")
    await agent.prompt("/tmp is full")

    assert agent.sent()[::2] == ["/reload", "/usr/bin/env is missing", "/tmp is full"]


async def test_T4_a_queued_command_has_the_scopes_of_the_client(start):
    agent = await start(scopes=["read", "write"])

    with pytest.raises(lull.NotPermittedError, match="admin"):
        agent.pi.queue_command("/reload")
    assert await agent.pi.queue_command("/name queued").result() == "This session is named queued."


async def test_skills_and_templates_are_commands_whose_text_is_a_typed_prompt(start, tmp_path):
    write(tmp_path / "home/skills/tidy/SKILL.md", "---\ndescription: Tidies up\n---\nSweep first.")
    write(tmp_path / "home/prompts/greet.md", "Say hello to $1.")
    write(tmp_path / "home/prompts/new.md", "Never loaded.")
    agent = await start()
    agent.pi.on("input", lambda event, ctx: setattr(event, "text", event.text + "!"))
    agent.model.otherwise = say("ok")

    await agent.prompt("/greet Ada")
    await agent.prompt("/skill:tidy the hall")

    assert agent.sent()[0] == "Say hello to Ada.!"
    assert agent.sent()[2].endswith("Sweep first.\n</skill>\n\nthe hall!")
    assert "Tidies up" in "".join(agent.requests[0].system)
    assert "/new is a command already" in agent.notices[0]
