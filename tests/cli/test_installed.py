"""Lull as users get it: installed outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.agents import write
from support.command import lull
from support.servers import call, say

ROOT = Path(__file__).parents[2]
SOURCES = ["pyproject.toml", "README.md", "LICENSE", "docs", "lull", "tui", "themes", "extensions", "runtime"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


def commit_all(folder):
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Start", cwd=folder)


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    """A new environment. It borrows its dependencies from this one, so that the test needs no network."""
    source, venv = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in SOURCES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(
            ROOT / name,
            source / name,
            **{"ignore": shutil.ignore_patterns("__pycache__")} if copy is shutil.copytree else {},
        )
    commit_all(source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    # A .pth file adds the folder without reading the .pth files in it, so the checkout itself stays out of sight.
    write(next(venv.glob("lib/*/site-packages")) / "dependencies.pth", sysconfig.get_path("purelib"))
    target = f"git+{source.as_uri()}"
    if request.param == "wheel":
        run(python, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source)
        (target,) = (tmp_path / "dist").glob("*.whl")
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(python, "-m", "pip", "install", *options, target)
    shutil.rmtree(source)
    return venv


def test_a_session_fixes_a_failing_test_in_a_git_repository(installed, project, server):
    write(project / "add.py", "def add(a, b):\n    return a - b\n")
    write(project / "test_add.py", "from add import add\n\nassert add(2, 2) == 4\nprint('passed')\n")
    commit_all(project)
    test = call("bash", command=f"{sys.executable} -B test_add.py")
    fix = call("edit", path="add.py", edits=[{"oldText": "a - b", "newText": "a + b"}])
    server.script(test, call("grep", pattern="def add"), call("read", path="add.py"), fix, test, say("Fixed."))
    command = installed / "bin/lull"

    done = lull(*server.flags, "--permissions", "all", "-p", "Fix the test", command=command)

    first, found, *_, last = server.requests[-1].results
    assert (done.stdout, done.stderr) == ("Fixed.\n", "")
    assert "AssertionError" in first
    assert "add.py:1" in found
    assert "passed" in last
    assert run("git", "status", "--short", cwd=project) == " M add.py\n"
    (reference,) = installed.glob("lib/*/site-packages/lull_extensions/docs/extensions.md")
    assert str(reference).encode() in server.requests[0].raw
    assert lull("export", "--format", "html", command=command).returncode == 0
    check = "import lull_themes, lull_tui.app as app; lull_themes.load_theme('light', None); print(app.__file__)"
    assert run(installed / "bin/python", "-c", check).startswith(str(installed))
