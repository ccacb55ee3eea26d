"""Random histories of two sessions and their user: no restore loses a content, or changes a file without naming it."""

import os
import random
import shutil
import subprocess
from collections import Counter

import pytest

from lull.testing import call, say
from lull_extensions.bundled.rewind import preview, recorder, restore, store
from support.agents import write
from support.rewind import git
from support.rewind import start as start

NAMES = ["a.txt", "b.txt", "c.txt", "lib/d.txt", "lib/e.txt", "one.secret", "lib/two.secret"]
GIT_COMMANDS = ["git add -A; git commit -qm more", "git stash -u", "git stash pop", "git checkout -q {branch}"]
RESTORES = ["/undo", "/undo", "/undo --force", "/undo --files", "/redo", "/undo a.txt"]
STEPS = 30


class History:
    """One seeded history. Every text that is written is unique, so that its loss shows."""

    def __init__(self, seed, agents, monkeypatch):
        self.random = random.Random(seed)
        self.agents = agents
        self.monkeypatch = monkeypatch
        self.project = agents[0].cwd
        self.texts = (f"text {number}\n" for number in range(10_000))
        self.done = Counter()
        write(self.project / ".gitignore", "*.secret\n")
        for name in NAMES:
            write(self.project / name, next(self.texts))
        git(self.project, "init", "-b", "main")
        git(self.project, "config", "user.name", "A")
        git(self.project, "config", "user.email", "a@example.com")
        git(self.project, "add", ".")
        git(self.project, "commit", "-m", "First")
        git(self.project, "branch", "other")

    def disk(self):
        paths = [path.relative_to(self.project) for path in self.project.rglob("*") if path.is_file()]
        return {str(path): (self.project / path).read_text() for path in paths if path.parts[0] != ".git"}

    def command(self):
        one, other = self.random.sample(NAMES, 2)
        git_command = self.random.choice(GIT_COMMANDS).format(branch=self.random.choice(["main", "other"]))
        commands = [f"echo {next(self.texts).strip()} > {one}", f"mv {one} {other}", f"rm {one}", "mv lib old"]
        return "mkdir -p lib; " + self.random.choice([*commands, git_command])

    async def play(self):
        actions = [self.write, self.run, self.run, self.user_works, self.restore, self.restore]
        actions += [self.take_back_exactly, self.die_in_a_command, self.die_in_a_restore]
        for _ in range(STEPS):
            await self.random.choice(actions)(self.random.choice(self.agents))
        # By chance no restore may have removed anything, and this one does.
        self.agents[0].model.script(call("write", path="last.txt", content=next(self.texts)), say("Done."))
        await self.agents[0].prompt("write")
        await self.restore(self.agents[0], "/undo")

    async def write(self, agent):
        name = self.random.choice(NAMES)
        agent.model.script(call("read", path=name), call("write", path=name, content=next(self.texts)), say("Done."))
        await agent.prompt("write")

    async def run(self, agent):
        agent.model.script(call("bash", command=self.command()), say("Done."))
        await agent.prompt("run")

    async def user_works(self, agent):
        subprocess.run(self.command(), shell=True, cwd=self.project, capture_output=True, check=False)

    async def take_back_exactly(self, agent):
        """A prompt that is undone at once leaves what the user had, even what they saved a moment before."""
        one, other = self.random.sample([name for name in NAMES if name.endswith(".txt")], 2)
        write(self.project / one, next(self.texts))
        before = self.disk()
        agent.model.script(call("bash", command=f"mkdir -p lib; mv {one} {other}"), say("Done."))
        await agent.prompt("move")
        await agent.prompt("/undo --yes")
        assert self.disk() == before, "an undo was not exact"

    async def die_in_a_command(self, agent):
        """The end of the command is never recorded, and what Lull keeps while it runs is left behind."""
        looks = agent.home / "extension-data/rewind"
        kept = agent.home / "left-behind"
        with self.monkeypatch.context() as patched:
            patched.setattr(recorder.Recorder, "end", lambda *arguments: None)
            await self.run(agent)
        running = [path.parent for path in looks.glob("*/looks/*/running") if path.read_text()]
        for folder in running:
            shutil.copytree(folder, kept / folder.name)
        await agent.reopen()
        for folder in running:
            shutil.rmtree(folder, ignore_errors=True)  # an earlier death's is still there
            os.rename(kept / folder.name, folder)

    async def die_in_a_restore(self, agent):
        """The restore gets no further than its first file."""

        def change_one(self):
            for path, change in list(self.checkpoint.changes.items())[:1]:
                if change.new and change.new.content:
                    self._change(path, change)

        await self.run(agent)
        before = self.disk()
        earlier = await self.restores(agent)
        with self.monkeypatch.context() as patched:
            patched.setattr(restore.Restore, "apply", change_one)
            await agent.prompt("/undo --yes")
        await agent.reopen()
        await agent.idle()
        assert not list(agent.home.glob("extension-data/rewind/unfinished/*")), "a restore was left unfinished"
        await self.check_recovery(before, earlier)

    async def restore(self, agent, command=None):
        command = command or self.random.choice(RESTORES)
        before = self.disk()
        earlier = await self.restores(agent)
        result = await agent.prompt(f"{command} --yes")
        after = self.disk()
        for name in before.keys() | after.keys():
            if before.get(name) != after.get(name):
                assert name in (result.error or result.text).split(), "a file changed unnamed"
        await self.check_recovery(before, earlier)

    async def restores(self, agent):
        return [line.split()[0] for line in (await agent.prompt("/redo list")).text.splitlines()[:-1]]

    async def check_recovery(self, before, earlier):
        """If a restore removed a content, either session can bring it back."""
        lost = set(before.values()) - set(self.disk().values())
        if not lost:
            return
        self.done["recoveries"] += 1
        rescuer = self.random.choice(self.agents)
        (restore_id,) = [one for one in await self.restores(rescuer) if one not in earlier]
        await rescuer.prompt(f"/redo {restore_id} --yes")
        assert lost <= set(self.disk().values()), "a content is beyond recovery"


async def play(seed, start, monkeypatch):
    history = History(seed, [await start(), await start()], monkeypatch)
    await history.play()
    return history


@pytest.mark.parametrize("seed", range(int(os.environ.get("LULL_TEST_SEEDS", "3"))))
async def test_nothing_is_beyond_recovery_and_nothing_changes_unnamed(seed, start, monkeypatch):
    history = await play(seed, start, monkeypatch)

    assert history.done["recoveries"] > 0


async def test_it_notices_a_restore_that_does_not_save_what_it_replaces(start, monkeypatch):
    real_save = store.Contents.save

    def forget(self, data, *, durable=False):
        name = real_save(self, data)
        if durable:
            (self.folder / name).unlink()
        return name

    monkeypatch.setattr(store.Contents, "save", forget)

    with pytest.raises(AssertionError, match=r"beyond recovery|not exact"):
        await play(0, start, monkeypatch)


async def test_it_notices_a_file_that_is_not_named(start, monkeypatch):
    monkeypatch.setattr(preview.Preview, "text", lambda self, max_rows=None: "")

    with pytest.raises(AssertionError, match="changed unnamed"):
        await play(0, start, monkeypatch)
