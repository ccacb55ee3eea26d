"""What the tests of /undo share."""

import os
import subprocess
from contextlib import AsyncExitStack

import pytest

from lull import UserMessage
from lull.testing import ScriptedDialogs, call, open_agent, say
from support.agents import write

TEN_LINES = "".join(f"line {number}\n" for number in range(10))


class User(ScriptedDialogs):
    """Says yes, and keeps what it was shown."""

    async def confirm(self, title, message):
        self.asked.append(f"{title}\n{message}")
        answer = self.answers.popleft() if self.answers else True
        return answer() if callable(answer) else answer


@pytest.fixture
async def start(tmp_path):
    async with AsyncExitStack() as stack:
        agents = []

        async def opened(**options):
            options = {"folder": tmp_path, "discover_extensions": True, "dialogs": User()} | options
            agents.append(agent := await stack.enter_async_context(open_agent(**options)))
            agent.user = options["dialogs"]
            return agent

        yield opened
        errors = [error for agent in agents for error in agent.errors]
        assert not errors, errors


@pytest.fixture
def project(tmp_path):
    """A committed repository, whose files are older than anything that the test does."""
    folder = tmp_path / "project"
    write(folder / ".gitignore", ".env\n*.db\nbuild/\n")
    write(folder / "a.txt", TEN_LINES)
    write(folder / "lib/b.txt", "b\n")
    write(folder / "key", "secret\n").chmod(0o600)
    write(folder / ".env", "KEY=1\n")
    write(folder / "lib/data.db", "rows\n")
    write(folder / "build/out", "built\n")
    write(tmp_path / "outside.txt", "the only copy\n")
    for path in [*folder.rglob("*"), tmp_path / "outside.txt"]:
        os.utime(path, (1e9, 1e9))
    git(folder, "init", "-b", "main")
    git(folder, "config", "user.name", "A")
    git(folder, "config", "user.email", "a@example.com")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    return folder


def edit(path, old, new):
    return call("edit", path=path, edits=[{"oldText": old, "newText": new}])


async def do(agent, *steps):
    agent.model.script(*steps, say("Done."))
    await agent.prompt("go")


async def undo(agent, arguments=""):
    result = await agent.prompt(f"/undo {arguments} --yes")
    assert result.error is None
    return result.text


async def run(agent, *commands, prompt="go"):
    agent.model.script(*(call("bash", command=command) for command in commands), say("Done."))
    await agent.prompt(prompt)


def files(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def names(agent):
    return sorted(files(agent.cwd))


def prompts(agent):
    return [entry.message.text for entry in agent.session.branch() if isinstance(entry.message, UserMessage)]


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)
