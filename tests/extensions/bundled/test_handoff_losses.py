"""A handoff loses neither its summary nor word of what it ended."""

from lull.testing import call, say


async def test_a_summary_that_the_new_session_cannot_take_is_shown_and_the_old_session_goes_on(start):
    def refuse(pi):
        @pi.on("synthetic")
        def fail(event, ctx):
            raise OSError("no space left")

    agent = await start(refuse, discover_extensions=True)
    agent.model.script(say("ok"), say("The summary."))
    await agent.prompt("one")
    session_id = agent.session.id

    await agent.prompt("/handoff")

    assert agent.session.id == session_id
    assert "The summary for the handoff:\n\nThe summary." in agent.notices


async def test_the_new_session_hears_of_the_background_commands_that_ended(start):
    agent = await start(discover_extensions=True)
    agent.model.script(call("bash_background", command="sleep 100"), say("ok"), say("The summary."), say("Going on."))
    await agent.prompt("start the server")

    await agent.prompt("/handoff")

    assert "no longer running: 1 (sleep 100)" in "\n".join(agent.sent())
