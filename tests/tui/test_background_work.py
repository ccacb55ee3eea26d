"""What the user reads of commands and subagents that work in the background."""

import subprocess

from lull.testing import call, say
from support.stage import Stage


async def test_reading_a_background_command_shows_the_end_of_its_output():
    stage = Stage()
    async with stage.open(discover_extensions=True):
        start = call("bash_background", command="until test -e go; do sleep 0.05; done; seq 1001 1090; sleep 60")
        stage.model.script(start, say("Started."), call("background_output", id=1, pattern="1090\n"), say("Read."))
        await stage.say("start")
        stage.write("go", "")
        await stage.say("read")
        await stage.until("│ 1089\n  │ 1090")


async def test_the_report_on_a_worktree_keeps_the_names_of_files_as_they_are():
    stage = Stage()
    commit = ["-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-qm", "Start", "--allow-empty"]
    for arguments in (["init", "-q"], commit):
        subprocess.run(["git", *arguments], cwd=stage.cwd, check=True)

    def reply(request):
        steps = {
            "go": call("task", prompt="Add", worktree=True, background=True),
            "Add": call("write", path="__init__.py", content=""),
        }
        return steps.get(request.messages[-1].text, say("Done."))

    async with stage.open(discover_extensions=True):
        stage.model.otherwise = reply
        await stage.say("go")
        await stage.until("/worktree merge add brings it")
        await stage.until("(__init__.py)")
        assert "The user can" not in stage.screen
