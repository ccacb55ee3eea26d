"""/undo after changes that do not come from a plain edit or command: other tools, formatters and subagents."""

import asyncio
import json
from pathlib import Path

import pytest

from lull import Context
from lull.testing import call, say
from support.agents import write
from support.rewind import do, edit, files, names, undo
from support.rewind import project as project
from support.rewind import start as start

PATCH = """*** Begin Patch
*** Add File: new/c.txt
+c
*** Update File: lib/b.txt
*** Move to: moved.txt
@@
-b
+moved
*** Delete File: .env
*** End Patch
"""


async def test_a_patch_that_adds_moves_and_deletes_is_taken_back_exactly(start, project):
    agent = await start(tools=["apply_patch", "edit", "write"])
    before = files(project)
    await do(agent, call("apply_patch", input=PATCH))
    assert (project / "moved.txt").read_text() == "moved\n"

    assert "during a command" not in await undo(agent)
    assert files(project) == before


async def test_a_notebook_gets_its_cell_and_its_outputs_back(start, project):
    output = {"output_type": "stream", "name": "stdout", "text": ["1\n"]}
    cell = {"cell_type": "code", "source": ["print(1)"], "outputs": [output], "execution_count": 1, "metadata": {}}
    notebook = write(project / "n.ipynb", json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4}))
    before = files(project)
    agent = await start()
    await do(agent, edit("n.ipynb", "print(1)", "print(2)"))
    assert json.loads(notebook.read_text())["cells"][0]["outputs"] == []

    await undo(agent)

    assert files(project) == before


@pytest.mark.parametrize("new", ["unformatted", "line unformatted"], ids=["changed", "back as it was"])
async def test_a_formatters_work_goes_with_the_edit_and_the_users_next_save_does_not(start, project, tmp_path, new):
    formatter = "sed -i s/unformatted/1/ {file}; echo ran > formatter.log"
    write(tmp_path / "home/settings.toml", f'[extensions.checks]\nformat = {{ "*.txt" = "{formatter}" }}\n')
    agent = await start()
    before = files(project)

    def user_saves(request):
        write(project / "mine", "mine\n")
        return call("ls")

    await do(agent, edit("a.txt", "line 1", new), user_saves)
    assert "unformatted" not in (project / "a.txt").read_text()
    report = await undo(agent)

    after = files(project)
    assert after.pop("mine")
    assert after == before
    assert "later edits" not in report.lower()


async def test_a_subagents_edits_and_commands_go_with_the_prompt(start, project):
    agent = await start()
    before = files(project)
    child = [edit("a.txt", "line 1", "child"), call("bash", command="rm key"), say("Reported.")]
    await do(agent, call("task", prompt="work"), *child)
    assert "key" not in names(agent)

    await undo(agent)

    assert files(project) == before


async def test_a_subagents_edit_that_was_aborted_in_its_check_hides_no_later_change(start, project, tmp_path):
    check = f"touch {tmp_path}/checking; sleep 60"
    write(tmp_path / "home/settings.toml", f'[extensions.checks]\ncheck = {{ "*.txt" = "{check}" }}\n')
    agent = await start()
    agent.model.script(call("task", prompt="work"), edit("a.txt", "line 1", "child"))
    prompting = asyncio.create_task(agent.prompt("go"))
    while not (tmp_path / "checking").exists():
        await asyncio.sleep(0.01)
    agent.session.abort()
    await prompting
    before = files(project)

    await do(agent, call("bash", command="rm a.txt"))
    await undo(agent)

    assert files(project) == before


async def test_a_subagents_own_worktree_stays_and_is_named(start, project):
    agent = await start()
    await do(agent, call("task", prompt="work", worktree=True), edit("a.txt", "line 1", "child"), say("Reported."))

    report = await undo(agent)

    worktree = report.partition("What a subagent did in ")[2].partition(" is not covered, and stays")[0]
    assert "child" in (Path(worktree) / "a.txt").read_text()


async def test_what_a_subagent_changes_after_the_run_has_ended_goes_with_it_too(start, project):
    agent = await start()
    run_has_ended = asyncio.Event()
    tasks = []

    async def work(ctx):
        async with ctx.child_session(background=True) as child:
            await run_has_ended.wait()
            await child.prompt("work")

    @agent.pi.register_tool(read_only=True)
    async def delegate(ctx: Context) -> str:
        tasks.append(agent.pi.spawn(work(ctx)))
        return "Started."

    await do(agent, call("delegate"))
    agent.model.script(call("write", path="late.txt", content="late\n"), say("Reported."))
    run_has_ended.set()
    await tasks[0]

    assert "+late" in (await agent.prompt("/diff last")).text
    await undo(agent)
    assert "late.txt" not in names(agent)


async def test_a_read_only_tool_that_is_gone_leaves_no_doubt(start, project):
    agent = await start()

    @agent.pi.register_tool(read_only=True)
    def look() -> str:
        return "Looked."

    await do(agent, call("look"), edit("a.txt", "line 1", "new"))
    await agent.reopen()

    assert "unknown" not in (await agent.prompt("/diff")).text
