"""Has the real app change Click's source, and saves the screen as docs/screenshot.svg.

Only the model is scripted. The settings are the defaults, so Click's tests really run in the sandbox.
"""

import asyncio
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_runtime.providers.scripted import ScriptedModel, call, say
from lull_runtime.system.paths import Paths
from lull_tui.app import LullApp
from lull_tui.launch_options import LaunchOptions

TARGET = Path(__file__).parents[1] / "docs" / "screenshot.svg"
CLICK_VERSION = "8.5.1"
SIZE = (124, 49)

PROMPT = 'click.DateTime rejects "2026-03-01 09:30". Accept times without seconds.'
LAST_FORMAT = '            "%Y-%m-%d %H:%M:%S",\n'
NEW_FORMAT = '            "%Y-%m-%d %H:%M",\n'
RUN_TESTS = ".venv/bin/pytest -q --tb=no tests/test_basic.py"


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def fetch_click(home: Path) -> Path:
    """Make a git repository of Click's released source, with an environment for its tests."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(*pip, "download", "--no-deps", "--no-binary", "click", f"click=={CLICK_VERSION}", cwd=home)
    with tarfile.open(home / f"click-{CLICK_VERSION}.tar.gz") as archive:
        archive.extractall(home, filter="data")
    project = (home / f"click-{CLICK_VERSION}").rename(home / "click")

    (project / ".gitignore").write_text(".venv/\n__pycache__/\n.pytest_cache/\n")
    run("git", "init", "--initial-branch=main", cwd=project)
    run("git", "add", ".", cwd=project)
    run("git", "-c", "user.name=Lull", "-c", "user.email=lull@example.com", "commit", "-m", "Import", cwd=project)

    run(sys.executable, "-m", "venv", "--without-pip", ".venv", cwd=project)
    run(*pip, "--python", ".venv/bin/python", "install", "pytest", "--editable", ".", cwd=project)
    return project


def edit(path: str, *pairs: tuple[str, str]):
    return call("edit", path=path, edits=[{"oldText": old, "newText": new} for old, new in pairs])


def conclude(request):
    if request.messages[-1].is_error:
        return say("The tests still fail.")
    return say("`DateTime` now accepts `2026-03-01 09:30`, and its error and `--help` list the new format.")


def scripted_model() -> ScriptedModel:
    return ScriptedModel(
        edit("src/click/types.py", (LAST_FORMAT, LAST_FORMAT + NEW_FORMAT)),
        call("bash", command=RUN_TESTS),
        edit(
            "tests/test_basic.py",
            ("'%Y-%m-%d %H:%M:%S'.", "'%Y-%m-%d %H:%M:%S', '%Y-%m-%d %H:%M'."),
            ("|%Y-%m-%d %H:%M:%S]", "|%Y-%m-%d %H:%M:%S|%Y-%m-%d %H:%M]"),
        ),
        call("bash", command=RUN_TESTS),
        conclude,
        name="demo/scripted",
    )


async def take(project: Path) -> str:
    """Play the script in `project`, and return the last screen as SVG."""
    model = scripted_model()
    providers = {model.info.provider: (model, [model.info])}
    options = Options(cwd=project, model=model.info.name, providers=providers, interactive=True, in_terminal_app=True)
    done = asyncio.Event()

    async def play(session):
        await session.prompt(PROMPT)
        done.set()

    async def connect(dialogs):
        return await create_session(options, dialogs)

    app = LullApp(LaunchOptions(connect, Paths.locate(), project, first_input=play))
    async with app.run_test(size=SIZE) as pilot:
        await asyncio.wait_for(done.wait(), 60)
        await pilot.pause(1)
        picture = app.export_screenshot(simplify=True)
    await app.close_session()
    return picture


def standalone(picture: str) -> str:
    """Drop the web fonts, so that looking at the picture contacts nobody, and keep viewers from trimming spaces."""
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    return picture.replace("<svg ", '<svg xml:space="preserve" ', 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        project = fetch_click(home)
        os.environ.update(HOME=str(home), LULL_HOME=str(home / "lull"))
        os.environ.pop("NO_COLOR", None)
        TARGET.write_text(standalone(asyncio.run(take(project))), encoding="utf-8")
    print(f"Wrote {TARGET}")


if __name__ == "__main__":
    main()
