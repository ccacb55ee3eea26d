"""The `task` tool."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

from lull import ApprovalAnswer, Cost, Usage
from lull.testing import ScriptedDialogs, call, fail, open_agent, say, together
from support.agents import write
from support.outside import eventually, is_running


def cast(agent, **parts):
    """Each conversation follows the script that is named by its first message."""

    def reply(request):
        step = parts[request.messages[0].text].pop(0)
        return step(request) if callable(step) else step

    agent.model.otherwise = reply


def tasks(*prompts):
    return together(*(call("task", prompt=prompt) for prompt in prompts))


def last_request_of(agent, prompt):
    return [request for request in agent.requests if request.messages[0].text == prompt][-1]


async def test_children_work_side_by_side_in_contexts_of_their_own():
    both = asyncio.Barrier(2)

    async def meet(request):
        await both.wait()
        return call("ls", path=".")

    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a", "b"), say("Done.")], a=[meet, say("From a.")], b=[meet, say("From b.")])
        await agent.prompt("go")

        assert agent.sent()[2:] == ["From a.\n\n[subagent task-1]", "From b.\n\n[subagent task-2]"]
        assert [len(last_request_of(agent, name).messages) for name in "ab"] == [3, 3]
        progress = [event.delta for event in agent.events if event.type == "tool_execution_update"]
        assert sorted(progress) == ["[subagent task-1]\n", "[subagent task-2]\n", "ls .\n", "ls .\n"]
        assert agent.errors == []


async def test_a_child_gets_no_tool_that_acts_on_the_users_session():
    async with open_agent(discover_extensions=True, dialogs=ScriptedDialogs()) as agent:
        agent.pi.register_tool(lambda: "", name="mine")
        cast(agent, go=[call("task", prompt="a"), say("Done.")], a=[call("task", prompt="b"), say("I could not.")])
        await agent.prompt("go")

        child = last_request_of(agent, "a")
        expected = {"read", "write", "edit", "bash", "grep", "find", "ls", "web_fetch", "mine"}
        assert {tool.name for tool in child.tools} == expected
        assert child.messages[-1].text.startswith('There is no tool "task"')


async def test_a_childs_calls_need_the_users_approval():
    dialogs = ScriptedDialogs(False)
    async with open_agent(discover_extensions=True, permissions="ask", dialogs=dialogs) as agent:
        cast(agent, go=[tasks("a"), say("Done.")], a=[call("bash", command="touch x"), say("Refused.")])
        await agent.prompt("go")

        assert [(request.tool, request.preview) for request in dialogs.asked] == [("bash", "touch x")]
        assert not (agent.cwd / "x").exists()


async def test_edits_of_one_file_by_many_children_all_land_and_none_overwrites_another():
    names = [f"line{number}" for number in range(6)]
    async with open_agent(discover_extensions=True) as agent:
        (file := agent.cwd / "f").write_text("\n".join(names))
        edits = {n: [call("edit", path="f", edits=[{"oldText": n, "newText": n.upper()}]), say("Ok.")] for n in names}
        blind = [call("write", path="f", content="gone"), say("Ok.")]
        cast(agent, go=[tasks(*names, "blind"), say("Done.")], blind=blind, **edits)
        await agent.prompt("go")

        assert file.read_text() == "\n".join(names).upper()


async def test_an_abort_ends_the_children_and_their_commands():
    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a")], a=[call("bash", command="echo $$ > pid; sleep 60")])
        run = asyncio.create_task(agent.prompt("go"))
        pid = int(await eventually(lambda: (agent.cwd / "pid").exists() and (agent.cwd / "pid").read_text()))
        agent.pi.context.abort()

        assert (await run).outcome == "aborted"
        assert not is_running(pid)
        assert "bash echo $$ > pid" in (await agent.seen("tool_execution_end")).result.text


async def test_children_spend_the_parents_steps():
    async with open_agent(discover_extensions=True, max_steps=3) as agent:
        cast(agent, go=[tasks("a")], a=[call("ls")] * 9)

        assert (await agent.prompt("go")).outcome == "step_limit"
        assert len(agent.requests) == 3
        assert "did not finish: stopped at --max-steps 3" in (await agent.seen("tool_execution_end")).result.text


async def test_children_spend_the_parents_money_and_none_starts_once_it_is_gone():
    dear = replace(say("Ok."), usage=Usage(cost=Cost(total=1.0)))
    async with open_agent(discover_extensions=True, max_cost=0.5) as agent:
        cast(agent, go=[tasks(*"abcdef")], **{name: [dear] for name in "abcdef"})

        assert (await agent.prompt("go")).outcome == "cost_limit"
        assert len(agent.requests) == 5  # the parent, and the four that started together
        assert agent.pi.context.session.totals().cost == 4.0


async def test_a_failed_child_tells_what_it_had_done_and_the_parent_goes_on():
    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a"), say("Done.")], a=[call("write", path="x", content="1"), fail("out of credit")])

        assert (await agent.prompt("go")).text == "Done."
        assert agent.sent()[-1].startswith("The subagent did not finish: out of credit\n\nIts latest actions:\nwrite x")


async def test_an_answer_for_the_session_that_one_child_got_holds_for_the_next_and_for_the_parent():
    dialogs = ScriptedDialogs(ApprovalAnswer("Allow for this session: this command"))
    async with open_agent(discover_extensions=True, permissions="ask", dialogs=dialogs) as agent:
        append = call("bash", command="echo x >> log")
        cast(agent, go=[tasks("a"), tasks("b"), append, say("Done.")], a=[append, say("A.")], b=[append, say("B.")])
        await agent.prompt("go")

        assert len(dialogs.asked) == 1
        assert (agent.cwd / "log").read_text() == "x\nx\nx\n"


async def test_a_child_follows_a_permission_mode_that_was_changed_while_running():
    async with open_agent(discover_extensions=True, permissions="all") as agent:
        await agent.prompt("/permissions read-only")
        cast(agent, go=[tasks("a"), say("Done.")], a=[call("write", path="x", content="1"), say("Refused.")])
        await agent.prompt("go")

        assert "the session is read-only" in last_request_of(agent, "a").messages[-1].text
        assert not (agent.cwd / "x").exists()


async def test_a_child_in_plan_mode_is_told_so_and_can_look_but_not_change():
    async with open_agent(discover_extensions=True) as agent:
        steps = [call("ls"), call("write", path="x", content="1"), say("Refused.")]
        cast(agent, go=[tasks("a"), say("Done.")], a=steps)
        await agent.prompt("/plan go")

        child = last_request_of(agent, "a")
        assert "Plan mode is on" in child.system[-1]
        assert not child.messages[2].is_error
        assert "plan mode is on" in child.messages[4].text
        assert not (agent.cwd / "x").exists()


async def test_the_changes_of_children_belong_to_the_prompt_that_started_them():
    async with open_agent(discover_extensions=True) as agent:
        writes = {name: [call("write", path=name, content=f"{name}\n"), say("Ok.")] for name in "abc"}
        cast(agent, go=[tasks("a"), say("One."), tasks("b", "c"), say("Two.")], **writes)
        await agent.prompt("go")
        await agent.prompt("again")

        diff = (await agent.prompt("/diff last")).text
        assert [line for line in diff.split("\n") if line in ("+a", "+b", "+c")] == ["+b", "+c"]
        await agent.prompt("/undo --yes")
        assert [path.name for path in agent.cwd.iterdir()] == ["a"]
        assert agent.errors == []


async def test_progress_names_a_call_as_its_tool_does():
    async with open_agent(discover_extensions=True) as agent:
        agent.pi.register_tool(lambda: "", name="mine", subject=lambda args: "its own words")
        cast(agent, go=[tasks("a"), say("Done.")], a=[call("grep", pattern="x", path="."), call("mine"), say("Ok.")])
        await agent.prompt("go")

        progress = [event.delta for event in agent.events if event.type == "tool_execution_update"]
        assert progress == ["[subagent task-1]\n", "grep x in .\n", "mine its own words\n"]


async def test_the_example_budget_counts_what_the_parent_spent_against_a_child(tmp_path):
    write(tmp_path / "home/settings.toml", 'trusted_extensions = ["budget_gate"]')
    example = Path(__file__).parents[3] / "extensions/examples/budget_gate.py"
    dear = replace(tasks("a"), usage=Usage(cost=Cost(total=2.0)))
    async with open_agent(example, folder=tmp_path, discover_extensions=True) as agent:
        cast(agent, go=[dear, say("Done.")], a=[call("write", path="x", content="1"), say("Refused.")])
        await agent.prompt("go")

        assert "over the budget" in last_request_of(agent, "a").messages[-1].text
        assert not (agent.cwd / "x").exists()


async def test_a_named_agent_brings_its_prompt_and_tools_and_its_model_falls_back(tmp_path):
    text = (
        "---\nname: critic\ndescription: Finds faults\ntools:\n- Read\n- Glob\n- KillShell\nmodel: opus\n---\nBe hard."
    )
    write(tmp_path / "project/.claude/agents/critic.md", text)
    async with open_agent(folder=tmp_path, discover_extensions=True, trust=True) as agent:
        cast(agent, go=[call("task", prompt="a", agent="critic"), say("Done.")], a=[say("Bad.")])
        await agent.prompt("go")

        assert "critic: Finds faults" in next(t.description for t in agent.requests[0].tools if t.name == "task")
        assert {tool.name for tool in last_request_of(agent, "a").tools} == {"read", "find"}
        assert "Be hard." in last_request_of(agent, "a").system[-1]
        assert any("opus cannot be had" in notice for notice in agent.notices)


async def test_a_stored_child_is_in_no_listing_and_takes_a_follow_up_after_reopening():
    async with open_agent(discover_extensions=True) as agent:
        follow_up = call("task", prompt="more", agent="task-1")
        steps = [call("write", path="x", content="new\n"), say("One."), say("Two.")]
        cast(agent, go=[tasks("a"), say("Done."), follow_up, say("Done.")], a=steps)
        await agent.prompt("go")
        await agent.reopen()
        await agent.prompt("again")

        assert [message.text for message in last_request_of(agent, "a").messages[-2:]] == ["One.", "more"]
        assert len(await agent.session.list_sessions(everywhere=True)) == 1
        assert "+new" in (await agent.prompt("/agents task-1")).text


async def test_a_background_child_outlasts_esc_can_be_steered_and_reports_once():
    started, release = asyncio.Event(), asyncio.Event()

    async def wait(request):
        started.set()
        await release.wait()
        return call("ls")

    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[call("task", prompt="a", background=True), say("On."), say("Seen.")], a=[wait, say("Found.")])
        result = await agent.prompt("go")
        await started.wait()
        agent.session.abort()
        assert agent.session.has_background_work
        await agent.prompt("/agents task-1 look in src")
        release.set()

        assert (await agent.session.finish_background_work(result)).text == "Seen."
        assert last_request_of(agent, "a").messages[-1].text == "look in src"
        assert sum("Found." in text for text in agent.sent()) == 1
        await agent.reopen()
        assert agent.session.pending_messages() == []


async def test_a_background_child_that_was_cut_off_reports_once_however_often_the_session_reopens():
    async with open_agent(discover_extensions=True) as agent:
        start = call("task", prompt="a", background=True)
        cast(agent, go=[start, say("On."), say("Seen.")], a=[call("bash", command="touch began; sleep 60")])
        await agent.prompt("go")
        await eventually((agent.cwd / "began").exists)
        await agent.reopen()
        await agent.reopen()
        await agent.prompt("well?")

        assert sum("did not finish" in text and "touch began" in text for text in agent.sent()) == 1


async def test_the_user_stops_one_child_and_the_parent_goes_on():
    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a"), say("Done.")], a=[call("bash", command="touch began; sleep 60")])
        run = asyncio.create_task(agent.prompt("go"))
        await eventually((agent.cwd / "began").exists)
        await agent.session.submit("/agents task-1 stop")

        assert (await run).text == "Done."
        assert "the user stopped it" in agent.sent()[-1]


async def test_a_child_in_another_folder_is_judged_by_that_folder(tmp_path):
    write(tmp_path / "home/settings.toml", '[extensions.permissions]\ndeny = ["edit(kept/**)"]')
    (elsewhere := tmp_path / "elsewhere").mkdir()
    async with open_agent(folder=tmp_path, discover_extensions=True, permissions="edits") as agent:
        paths = ["x", "kept/y", str(agent.cwd / "z")]
        cast(agent, a=[*(call("write", path=path, content="1") for path in paths), say("Ok.")])
        async with agent.pi.context.child_session(cwd=elsewhere) as child:
            await child.prompt("a")

        assert [path.name for path in elsewhere.iterdir()] == ["x"]
        assert not (agent.cwd / "z").exists()


async def test_a_child_of_a_session_in_memory_takes_a_follow_up():
    async with open_agent(discover_extensions=True, persist=False) as agent:
        cast(agent, go=[tasks("a"), call("task", prompt="more", agent="task-1"), say("Done.")], a=[say("1"), say("2")])
        await agent.prompt("go")

        assert [message.text for message in last_request_of(agent, "a").messages] == ["a", "1", "more"]


async def test_a_follow_up_in_a_fork_goes_on_in_a_copy_of_the_child():
    async with open_agent(discover_extensions=True) as agent:
        ask = [call("task", prompt=text, agent="task-1") for text in ("in the fork", "in the source")]
        parent = [tasks("a"), say("Done."), ask[0], say("Done."), ask[1], say("Done.")]
        cast(agent, go=parent, a=[say("1"), say("2"), say("3")])
        await agent.prompt("go")
        source = agent.session.path
        await agent.prompt("/clone")
        await agent.prompt("again")
        assert [message.text for message in last_request_of(agent, "a").messages] == ["a", "1", "in the fork"]

        await agent.reopen(session=source)
        await agent.prompt("again")
        assert [message.text for message in last_request_of(agent, "a").messages] == ["a", "1", "in the source"]


async def test_a_follow_up_to_a_child_whose_conversation_was_deleted_is_refused():
    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a"), say("Done."), call("task", prompt="b", agent="task-1"), say("Oh.")], a=[say("1")])
        await agent.prompt("go")
        source = agent.session.path
        await agent.prompt("/clone")
        await agent.session.delete_session(source)
        await agent.prompt("again")

        assert agent.sent()[-1] == "task-1 has no conversation to go on from; start a new subagent"


async def test_claudes_hooks_are_told_which_agent_a_child_is(tmp_path):
    log = [{"type": "command", "command": "cat >> log"}]
    hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": log}], "SubagentStop": [{"matcher": "critic", "hooks": log}]}
    write(tmp_path / "project/.claude/settings.json", json.dumps({"hooks": hooks}))
    write(tmp_path / "project/.claude/agents/critic.md", "---\ndescription: Finds faults\n---\nBe hard.")
    async with open_agent(folder=tmp_path, discover_extensions=True, trust=True) as agent:
        parent = [call("task", prompt="a", agent="critic"), tasks("b"), say("Done.")]
        cast(agent, go=parent, a=[call("bash", command="true"), say("Bad.")], b=[say("Fine.")])
        await agent.prompt("go")

        given = [json.loads(line) for line in (agent.cwd / "log").read_text().splitlines()]
        seen = [(one["hook_event_name"], one["agent_type"]) for one in given]
        assert seen == [("PreToolUse", "critic"), ("SubagentStop", "critic")]
        assert given[0]["agent_id"] == given[1]["agent_id"] != agent.session.id
