"""What the tests of /undo share."""

import os
import subprocess
from contextlib import AsyncExitStack

import pytest

from lull import UserMessage
from lull.testing import ScriptedDialogs, call, open_agent, say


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
