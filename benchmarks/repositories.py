"""Scenarios in which the agent changes files: in a large committed repository, and in the sandbox."""

import os
import random
import statistics
import subprocess
from functools import partial
from itertools import pairwise
from pathlib import Path

import fixtures
import procs
from agents import Agent, Lull
from mock_server import Exchange, Text
from scenarios import DONE, Harness, Metrics, Scenario, run_to_end, submit
from terminal import REPLY_END, Failure

THINKING_SECONDS = 0.3  # before each reply; not counted
EDITS = 20
COMMANDS = 5
FILES_PER_FOLDER = 50
SANDBOX_COMMANDS = 21
GIT_STATUS = ("status", "--porcelain")


def module_path(number: int) -> str:
    """Where the repository's file with this number is."""
    folder = number // FILES_PER_FOLDER
    return f"src/package{folder // 20}/part{folder % 20}/module{number}.py"


def git(agent: Agent, repository: Path, *arguments: str) -> str:
    """Run git, and return what it prints."""
    author = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    # Treating every file as a big one writes one pack, as a clone has, in place of loose objects.
    packing = ["-c", "core.bigFileThreshold=1", "-c", "gc.auto=0"]
    command = ["git", *author, *packing, *arguments]
    return subprocess.run(command, cwd=repository, env=agent.env(), check=True, capture_output=True, text=True).stdout


def commit_all(agent: Agent, folder: Path) -> None:
    """Make a folder a repository, with all its files in one commit."""
    git(agent, folder, "init", "--quiet")
    git(agent, folder, "add", "--all")
    git(agent, folder, "commit", "--quiet", "--message", "Start")


def clean_repository(agent: Agent, files: int) -> Path:
    """Return a committed repository of this many files of about 2 kB. It is made once, and both agents use it."""
    repository = agent.scratch.parent / f"repository-{files}"
    if repository.exists():
        git(agent, repository, "reset", "--quiet", "--hard")
        return repository
    rng = random.Random(4)
    for number in range(files):
        path = repository / module_path(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VERSION = 'old'  # module {number}\n\n{fixtures.source(rng, 16)}")
    (repository / ".gitignore").write_text("__pycache__/\n")
    (repository / "AGENTS.md").write_text(fixtures.INSTRUCTIONS)
    commit_all(agent, repository)
    return repository


def step_times(requests: list[Exchange]) -> list[float]:
    """For each step, the milliseconds from the end of the model's reply to the next request."""
    return [(after.arrived - before.sent) * 1000 for before, after in pairwise(requests)]


def stored_bytes(agent: Agent) -> int:
    """How much disk the agent's home and temporary folder take."""
    return sum(path.lstat().st_blocks * 512 for folder in (agent.home, agent.tmp) for path in folder.rglob("*"))


def changes(harness: Harness, files: int) -> Metrics:
    """Edit files, then change others with commands."""
    agent = harness.agent
    repository = clean_repository(agent, files)
    paths = [module_path(number) for number in random.Random(5).sample(range(files), EDITS + COMMANDS)]
    edits = [agent.edit(path, "VERSION = 'old'", "VERSION = 'new'") for path in paths[:EDITS]]
    commands = [agent.bash(f"echo '# checked' >> {path}") for path in paths[EDITS:]]
    requests = harness.mock.play(*edits, *commands, Text(DONE), thinking=THINKING_SECONDS)
    stored_before = stored_bytes(agent)

    terminal = harness.ready(cwd=repository)
    submit(terminal, requests)
    cpu = procs.cpu_seconds()
    terminal.wait(lambda: REPLY_END in terminal.seen, "final reply")
    procs.settle()
    cpu = procs.cpu_seconds() - cpu
    changed = git(agent, repository, *GIT_STATUS).splitlines()
    if len(changed) != len(paths):
        raise Failure(f"{len(changed)} files changed in place of {len(paths)}: {requests[-1].body[-300:]!r}")

    times = step_times(requests)
    yield "first edit, ms", times[0]
    yield "later edits, ms", statistics.median(times[1:EDITS])
    yield "command, ms", statistics.median(times[EDITS:])
    yield "slowest command, ms", max(times[EDITS:])
    yield "CPU of the run, s", cpu
    yield "stored, MB", (stored_bytes(agent) - stored_before) / 1e6

    if isinstance(agent, Lull):  # the figures count only if the changes can really be taken back
        terminal.send("/undo --yes\r")
        procs.settle()
        terminal.wait(lambda: not git(agent, repository, "--no-optional-locks", *GIT_STATUS), "undo of every change")


def command_times(harness: Harness, mode: str) -> list[float]:
    """Time commands in one permission mode, and check that they ran in the sandbox only in `auto`."""
    agent = harness.agent
    commands = [agent.bash(f"readlink /proc/self/ns/mnt && echo {step}") for step in range(SANDBOX_COMMANDS)]
    requests = harness.mock.play(*commands, Text(DONE), thinking=THINKING_SECONDS)
    run_to_end(harness, [*agent.interactive(), "--permissions", mode, "-p", "hello"])
    results = requests[-1].body
    if results.count(b"mnt:[") != SANDBOX_COMMANDS:
        raise Failure(f"not every command ran in {mode}: {results[-300:]!r}")
    ran_outside = os.readlink("/proc/self/ns/mnt").encode() in results
    if ran_outside == (mode == "auto"):
        raise Failure(f"in {mode}, commands ran {'outside' if ran_outside else 'inside'} the sandbox")
    return step_times(requests)


def sandbox(harness: Harness) -> Metrics:
    """The same commands in the sandbox and outside it. For Lull alone."""
    if not isinstance(harness.agent, Lull):
        return
    first_outside, *outside = command_times(harness, "all")
    first_inside, *inside = command_times(harness, "auto")
    yield "first command outside, ms", first_outside
    yield "first command inside, ms", first_inside
    yield "command outside, ms", statistics.median(outside)
    yield "command inside, ms", statistics.median(inside)
    yield "added to a command, ms", statistics.median(inside) - statistics.median(outside)


CHANGING: dict[str, Scenario] = {
    "repo15k": partial(changes, files=15_000),
    "repo60k": partial(changes, files=60_000),
    "sandbox": sandbox,
}
