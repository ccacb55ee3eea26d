"""The to-do list and the question tool."""

import pytest

from lull.testing import ScriptedDialogs, call, open_agent, say


def todo(**statuses):
    return call("todo", items=[{"text": text, "status": status} for text, status in statuses.items()])


def shown(agent):
    return [content for extension, content in agent.session.widgets() if extension == "todo"]


async def test_the_list_is_shown_while_work_is_open_and_follows_the_session():
    first = "To do · 1 of 3 done\n✓ read\n● fix\n○ test"
    async with open_agent(discover_extensions=True, permissions="read-only") as agent:
        agent.model.script(todo(read="done", fix="in_progress", test="pending"), say("So far."))
        await agent.prompt("go")
        midway = agent.pi.context.session.leaf_id
        await agent.reopen()
        assert shown(agent) == [first]

        agent.model.script(todo(read="done", fix="done", test="done"), say("Done."))
        await agent.prompt("go on")
        assert shown(agent) == []

        await agent.pi.run_when_idle(lambda ctx: ctx.navigate_tree(midway)).result()
        assert shown(agent) == [first]
        await agent.prompt("/new")
        assert shown(agent) == []


async def test_a_long_list_shows_the_work_in_hand_and_the_user_can_see_or_clear_it():
    async with open_agent(discover_extensions=True) as agent:
        agent.model.script(todo(**{f"item{n}": "done" if n < 9 else "pending" for n in range(20)}), say("Ok."))
        await agent.prompt("go")
        assert shown(agent)[0].split("\n")[:3] == ["To do · 9 of 20 done · /todo shows all", "✓ item8", "○ item9"]

        await agent.prompt("/todo")
        assert agent.notices[-1].count("item") == 20
        await agent.prompt("/todo clear")
        assert shown(agent) == []


async def test_a_wrong_list_changes_nothing():
    async with open_agent(discover_extensions=True) as agent:
        agent.model.script(todo(a="pending"), todo(a="soon"), todo(**{" ": "done"}), say("Ok."))
        await agent.prompt("go")

        assert [message.is_error for message in agent.requests[-1].messages[2::2]] == [False, True, True]
        assert shown(agent) == ["To do · 0 of 1 done\n○ a"]


async def test_the_model_still_has_its_list_after_a_compaction():
    async with open_agent(discover_extensions=True) as agent:
        agent.model.script(todo(fix="pending"), say("word " * 30_000))
        agent.model.otherwise = say("Ok.")
        for text in ("go", "more", "/compact", "go on"):
            await agent.prompt(text)

        assert "Your to-do list:\n- [pending] fix" in "\n".join(agent.sent())


@pytest.mark.parametrize(
    ("options", "answers", "told"),
    [
        (["red", "blue"], ["blue"], "The user answered: blue"),
        (["red"], ["Something else…", " green "], "The user answered: green"),
        (["red"], ["Something else…", None, "red"], "The user answered: red"),
        ([], ["any"], "The user answered: any"),
        (["red"], [None], "The user chose not to answer"),
        ([" "], [None], "The user chose not to answer"),
    ],
)
async def test_the_model_hears_the_answer(options, answers, told):
    dialogs = ScriptedDialogs(*answers)
    async with open_agent(discover_extensions=True, dialogs=dialogs, permissions="read-only") as agent:
        agent.model.script(call("question", question="Which?", options=options), say("Ok."))
        await agent.prompt("go")

        assert dialogs.asked == ["Which?"] * len(answers)
        assert agent.sent()[-1].startswith(told)


async def test_no_question_is_offered_with_nobody_to_ask():
    async with open_agent(discover_extensions=True) as agent:
        agent.model.script(say("Ok."))
        await agent.prompt("go")

        assert {"todo", "question"} & {tool.name for tool in agent.requests[0].tools} == {"todo"}
