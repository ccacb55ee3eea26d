import ast
import subprocess
from pathlib import Path

import pytest

import lull
from lull import Cost, Usage
from lull.testing import ScriptedDialogs, Turn, call, overloaded, say, together
from support.agents import on_disk, turns, write
from support.stage import Stage

EXAMPLES = Path(__file__).parents[2] / "extensions/examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_uses_only_public_names_and_has_a_test(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = [
        f"{node.module}.{name.name}" for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names
    ]
    imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]

    assert {name for name in imported if name.startswith("lull")} <= {f"lull.{name}" for name in lull.__all__}
    assert f"test_{path.stem}" in globals()


async def test_rollover(start):
    agent = await start(EXAMPLES / "rollover.py")
    full = Usage(input=70_000)
    agent.model.script(say("a", usage=full), say("b", usage=full), say("the notes"), say("c"))
    await agent.session.submit("one")
    await agent.prompt("queued")
    await agent.prompt("fresh")

    assert "queued" in agent.sent(2)[0]
    assert agent.sent() == ["Notes from the previous session:\nthe notes", "fresh"]


async def test_checkout(start):
    agent = await start(EXAMPLES / "checkout.py")
    checkout = call("context_checkout", name="start", findings="it is in a.py")
    agent.model.script(call("context_tag", name="start"), call("ls"), checkout, say("fixed"))

    assert (await agent.prompt("find the bug")).text == "fixed"
    assert agent.sent() == ["find the bug", "You explored this and found:\nit is in a.py"]


async def test_status_note(start):
    agent = await start(EXAMPLES / "status_note.py")
    subprocess.run(["git", "init", "-q"], cwd=agent.cwd, check=True)
    agent.model.script(call("write", path="new.txt", content=""), say("done"), say("ok"))

    await agent.prompt("one")
    await agent.reopen()
    await agent.prompt("two")

    assert agent.sent()[-2:] == ["Uncommitted changes:\n?? new.txt\n", "two"]
    assert len(agent.requests) == 3


async def test_secret_filter(start):
    agent, token = await start(EXAMPLES / "secret_filter.py"), "ghp_" + "a" * 36
    write(agent.cwd / "config", f"token = {token}")
    agent.model.script(call("read", path="config"), say("ok"))

    await agent.prompt(f"is {token} in the config?")

    assert "token = [secret]" in agent.sent()[-1]
    assert token not in repr(agent.requests) + on_disk(agent.home).decode()


async def test_notify_settled(start, tmp_path):
    write(
        tmp_path / "home/settings.toml", """[extensions.notify_settled]\ncommand = ["sh", "-c", 'echo "$0" >> told']"""
    )
    agent = await start(EXAMPLES / "notify_settled.py")
    agent.model.script(overloaded(), say("a"), say("b"))

    await agent.session.submit("one")
    await agent.prompt("queued")

    assert (agent.cwd / "told").read_text() == "project: done\n"


async def test_tool_guard(start):
    dialogs = ScriptedDialogs(False)
    agent = await start(EXAMPLES / "tool_guard.py", dialogs=dialogs)
    agent.model.script(together(call("write", path="uv.lock", content=""), call("bash", command="git push")), say("ok"))

    await agent.prompt("go")

    assert "generated" in agent.sent()[-2]
    assert "said no" in agent.sent()[-1]
    assert dialogs.asked[0].preview == "git push"
    assert not list(agent.cwd.iterdir())


async def test_rating():
    async with Stage().open(EXAMPLES / "rating.py") as stage:
        stage.model.script(call("ask_rating", question="How was [/it]?"), say("Thanks."))
        await stage.type("go\r")
        await stage.until("Press 1 to 5")
        await stage.type("4")
        await stage.until("Thanks.")
        await stage.until("★★★★☆")

        assert stage.model.requests[1].messages[-1].text == "4 of 5"


async def test_budget_gate(start, tmp_path):
    write(tmp_path / "home/settings.toml", 'trusted_extensions = ["budget_gate"]')
    agent = await start(EXAMPLES / "budget_gate.py")
    writes = [Turn(call("write", path=name, content="").blocks, usage=Usage(1, cost=Cost(total=0.3))) for name in "ab"]
    agent.model.script(*writes, say("ok"))

    await agent.prompt("/budget 0.5")
    await agent.prompt("go")

    assert [path.name for path in agent.cwd.iterdir()] == ["a"]
    assert "over the budget" in agent.sent()[-1]
    assert [item.text for item in agent.session.ui_items()] == ["budget $0.50"]
    assert (await agent.session.list_sessions())[0].state == {"budget_gate": {"budget": {"limit": "$0.50"}}}


async def test_monitor(start, tmp_path):
    write(tmp_path / "project/app.log", "INFO fine\nERROR disk on fire\n")
    agent = await start(EXAMPLES / "monitor.py", heartbeat=0.01)
    agent.model.script(say("found it"))

    await agent.model.asked()
    assert ("monitor", "1 new in the log") in agent.session.statuses()
    await agent.idle()
    await turns()

    assert agent.sent() == ["New errors in the log. Find their cause:\nERROR disk on fire"]
    assert "monitor" not in dict(agent.session.statuses())


async def test_remote_shell(start, tmp_path):
    write(tmp_path / "home/settings.toml", 'trusted_extensions = ["remote_shell"]\n')
    like_ssh = "env -C / WHERE=there sh -c"  # it takes one command line, and starts in another folder
    agent = await start(EXAMPLES / "remote_shell.py", arguments=["--remote-shell", like_ssh])
    agent.model.script(call("bash", command="""echo "$WHERE's" ${PWD##*/}"""), say("Done."))
    await agent.prompt("go")

    assert agent.sent()[-1] == "there's project"


async def test_company_gateway(start):
    """Its sign-in is walked through in the tests of the terminal app."""
    agent = await start(EXAMPLES / "company_gateway.py")

    with pytest.raises(lull.SetupError, match="not signed in to Company gateway"):
        await agent.pi.set_model("company")


async def test_vim_keys():
    async with Stage().open(EXAMPLES / "vim_keys.py") as stage:
        await stage.type("one two")
        await stage.press("escape")
        await stage.until("NORMAL")
        await stage.type("0xzA!")

        assert stage.typed == "ne two!"


async def test_footer():
    async with Stage().open(EXAMPLES / "footer.py") as stage:
        await stage.until("% full")


async def test_issue_numbers(start, tmp_path, monkeypatch):
    write(tmp_path / "bin/gh", "#!/bin/sh\nprintf '12\\tSlow start\\n345\\tA typo\\n'\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    agent = await start(EXAMPLES / "issue_numbers.py")

    assert await agent.session.trigger_completions("#", "") == ["#12\tSlow start", "#345\tA typo"]


async def test_structured_output(start):
    agent = await start(EXAMPLES / "structured_output.py")
    agent.model.script(
        call("give_verdict", verdict="maybe", reasons=[]), call("give_verdict", verdict="reject", reasons=[])
    )

    assert (await agent.prompt("review")).text == '{"verdict": "reject", "reasons": []}'
    assert len(agent.requests) == 2


async def test_release_notes(start):
    agent = await start(EXAMPLES / "release_notes")
    (skill,) = [command for command in agent.pi.commands() if command.kind == "skill"]
    assert skill.path == EXAMPLES / "release_notes/skills/release-notes/SKILL.md"
    agent.model.script(say("ok"))
    await agent.prompt("go")

    assert "Write release notes from" in "".join(agent.requests[0].system)
