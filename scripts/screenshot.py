"""Runs the demo in the real app and saves the screen as docs/screenshot.svg."""

import asyncio
import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lull._cli.demo import PROMPT, in_demo
from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_runtime.system.paths import Paths
from lull_tui.app import LullApp
from lull_tui.launch_options import LaunchOptions

TARGET = Path(__file__).parents[1] / "docs" / "screenshot.svg"


async def take(scratch: ExitStack) -> str:
    """Play the demo in a scratch home, and return the last screen as SVG."""
    home = Path(scratch.enter_context(tempfile.TemporaryDirectory())).resolve()
    os.environ.update(HOME=str(home), LULL_HOME=str(home / "lull"))
    os.environ.pop("NO_COLOR", None)
    options = in_demo(Options(strict=False, interactive=True), scratch, paced=False)
    cwd = Path(shutil.copytree(str(options.cwd), home / "stats"))
    done = asyncio.Event()

    async def play(session):
        await session.prompt(PROMPT)
        done.set()

    async def connect(dialogs):
        return await create_session(replace(options, cwd=cwd), dialogs)

    app = LullApp(LaunchOptions(connect, Paths.locate(), cwd, first_input=play))
    async with app.run_test(size=(100, 46)) as pilot:
        await asyncio.wait_for(done.wait(), 60)
        await pilot.pause(0.2)
        picture = app.export_screenshot(simplify=True)
    await app.close_session()
    # Without the web fonts, so that looking at the picture contacts nobody.
    return re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)


if __name__ == "__main__":
    with ExitStack() as scratch:
        TARGET.write_text(asyncio.run(take(scratch)), encoding="utf-8")
    print(f"Wrote {TARGET}")
