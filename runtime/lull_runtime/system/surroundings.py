"""Finds out where a session works: the system, the project's environment and the state of its repository."""

import asyncio
import os
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from lull_runtime.errors import LullError
from lull_runtime.system.git import QuietGit, read_head
from lull_runtime.system.paths import git_folder, project_root
from lull_runtime.system.safe_text import one_line
from lull_runtime.system.shell import shell_path

_STATUS_ROWS = 12
_LARGE_INDEX_BYTES = 500_000  # about 5,000 files
_PATIENCE_SECONDS = 1.0  # git answers in milliseconds in a small repository, so only a slow disk meets this
_VIRTUAL_ENVIRONMENTS = (".venv", "venv", "env")
_TOOL_BY_FILE = {
    "uv.lock": "uv",
    "poetry.lock": "poetry",
    "pdm.lock": "pdm",
    "Pipfile": "pipenv",
    "pixi.lock": "pixi",
    "environment.yml": "conda",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "deno.lock": "deno",
    "Cargo.toml": "cargo",
    "go.mod": "go",
    "Gemfile": "bundler",
    "composer.json": "composer",
    "pom.xml": "maven",
    "gradlew": "gradle",
    "mix.exs": "mix",
    "CMakeLists.txt": "cmake",
    "Makefile": "make",
    "justfile": "just",
}


def describe_system() -> str:
    """The operating system and the shell that commands run in."""
    system = os.uname()
    name = "macOS" if system.sysname == "Darwin" else system.sysname
    return f"System: {name} {system.machine}. Shell: {shell_path()}"


def describe_project(cwd: Path) -> list[str]:
    """Lines on the virtual environment and the package managers, of `cwd` or else of the repository's root."""
    folders = (cwd, project_root(cwd))
    lines = []
    pythons = [folder / name / "bin/python" for folder in folders for name in _VIRTUAL_ENVIRONMENTS]
    python = next(filter(os.path.exists, pythons), None)
    if python:
        lines.append(f"Python environment: use {os.path.relpath(python, cwd)} and the tools beside it")
    tools: dict[str, str] = {}
    for folder in folders:
        for name, tool in _TOOL_BY_FILE.items():
            if os.path.exists(folder / name):
                tools.setdefault(tool, f"{tool} ({os.path.relpath(folder / name, cwd)})")
    if tools:
        lines.append(f"Project tools: {', '.join(tools.values())}")
    return lines


def describe_branch(cwd: Path) -> str:
    """The branch that is checked out, read without starting git. Empty if only git can tell."""
    head = read_head(project_root(cwd))
    if head is None:
        return "Git: not a repository"
    if head.detached_at:
        return f"Git branch: none, HEAD is detached at {one_line(head.detached_at[:10])}"
    if head.branch:
        return f"Git branch: {one_line(head.branch, 100)}"
    return ""


class GitStatus:
    """A short `git status`, which runs in a thread from the moment that this is made."""

    def __init__(self, cwd: Path) -> None:
        self.started_at = time.monotonic()
        self._cwd = cwd
        self._text: Future[str] = Future()
        if os.path.exists(project_root(cwd) / ".git"):
            self._text.set_running_or_notify_cancel()
            threading.Thread(target=self._run, name="lull-git-status", daemon=True).start()
        else:
            self._text.set_result("")

    @property
    def text(self) -> str:
        """The status. Empty outside a repository, if git failed, and until it has answered."""
        return self._text.result() if self._text.done() else ""

    @property
    def is_running(self) -> bool:
        """Whether git has yet to answer."""
        return not self._text.done()

    async def wait_if_quick(self) -> None:
        """Wait for the answer, except in a large repository."""
        with suppress(OSError):  # a new repository has no index
            if os.path.getsize(git_folder(project_root(self._cwd)) / "index") > _LARGE_INDEX_BYTES:
                return
        if self.is_running:
            await asyncio.wait([asyncio.wrap_future(self._text)], timeout=_PATIENCE_SECONDS)

    def _run(self) -> None:
        # Without preloading, git keeps to one core and leaves the others to Lull's start.
        settings = {"core.preloadIndex": "false", "core.quotePath": "false", "color.status": "false"}
        git = QuietGit(self._cwd, settings=settings, watched=False)
        try:
            git.turn_filters_off()
            output = git.run("status", "--short", "--no-branch", "--no-renames", "--ignore-submodules=dirty")
        except (LullError, OSError):
            self._text.set_result("")
        else:
            self._text.set_result(_shortened(output.decode(errors="replace").split("\n")[:-1]))


def _shortened(rows: list[str]) -> str:
    if not rows:
        return "Git status: clean"
    # The first two columns say whether a change is staged, so their blanks stay.
    shown = [row[:3] + one_line(row[3:], 100) for row in rows[:_STATUS_ROWS]]
    if len(rows) > _STATUS_ROWS:
        shown.append(f"and {len(rows) - _STATUS_ROWS:,} more")
    return "\n".join(["Git status:", *shown])
