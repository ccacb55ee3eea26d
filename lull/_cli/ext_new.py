"""`lull ext new`: writes a typed extension with a passing test."""

import importlib.util
import keyword
import re
import shlex
import shutil
import sys
from pathlib import Path
from string import Template

from lull._process.console import print_line
from lull_extensions.commands import RESERVED
from lull_extensions.loading.sources import BUNDLED, reference_path
from lull_runtime.errors import SetupError

EXTENSION = Template('''\
# /// script
# dependencies = []
# ///
"""$name: a tool for the model, a command for you, and an event handler."""

from lull import AgentStart, CommandContext, Context, ExtensionAPI


def setup(pi: ExtensionAPI) -> None:
    runs: list[str] = []

    @pi.register_tool(read_only=True, risk="low")
    def $tool(text: str) -> str:
        """Count the words in `text`."""
        return f"{len(text.split())} words"

    @pi.on("agent_start")
    def count_run(event: AgentStart, ctx: Context) -> None:
        runs.append(event.run_id)

    @pi.register_command("$name", description="Say how many runs there have been")
    def report(args: str, ctx: CommandContext) -> str:
        return f"Runs so far: {len(runs)}"
''')
TEST = Template('''\
"""Runs $name in a real session, with a scripted model."""

import asyncio
from pathlib import Path

from lull.testing import call, open_agent, say


def test_the_model_gets_the_count_and_the_run_is_noticed() -> None:
    async def scenario() -> None:
        async with open_agent(Path(__file__).parent) as agent:
            agent.model.script(call("$tool", text="one two three"), say("Three."))

            await agent.prompt("How many words?")

            assert agent.sent()[-1] == "3 words"
            assert (await agent.prompt("/$name")).text == "Runs so far: 1"
            assert agent.errors == []

    asyncio.run(scenario())
''')


def write_new_extension(given: str) -> None:
    """Write the extension and its test into the folder `given`, and print how to run them."""
    name = Path(given).name.replace("-", "_")  # mypy and pytest take the folder for a package
    if not _is_valid_name(name):
        raise SetupError(f'"{given}" cannot name an extension; use up to 50 letters, digits and _, as in word_count')
    folder = Path(given).expanduser().with_name(name)
    if folder.exists():
        raise SetupError(f"{folder} exists; choose another name, or delete it first")
    if _is_taken(name):
        raise SetupError(f'"{name}" is the name of a command, a bundled extension or a Python module; choose another')

    folder.mkdir(parents=True)
    values = {"name": name, "tool": f"{name}_count"}
    try:
        (folder / "__init__.py").write_text(EXTENSION.substitute(values), encoding="utf-8")
        (folder / f"test_{name}.py").write_text(TEST.substitute(values), encoding="utf-8")
    except OSError:
        shutil.rmtree(folder)
        raise

    quoted_folder = shlex.quote(str(folder))
    python = shlex.quote(sys.executable)
    print_line(f"Wrote {folder / '__init__.py'} and its test.")
    print_line(f"  Try it:   lull -e {quoted_folder}")
    print_line(f"  Test it:  {_install_pytest_first(python)}{python} -m pytest {quoted_folder}")
    print_line(f"  Keep it:  lull ext install {quoted_folder}")
    print_line(f"  Read on:  {reference_path()}")


def _is_valid_name(name: str) -> bool:
    if keyword.iskeyword(name) or name.startswith("test_"):
        return False
    return re.fullmatch(r"[A-Za-z]\w{0,49}", name, re.ASCII) is not None


def _is_taken(name: str) -> bool:
    bundled = [path.stem for path in BUNDLED.iterdir()]
    return name in RESERVED or name in bundled or importlib.util.find_spec(name) is not None


def _install_pytest_first(python: str) -> str:
    """The start of a shell command that installs pytest, if it is missing. It must share Lull's environment."""
    if importlib.util.find_spec("pytest"):
        return ""
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return f"pipx inject {shlex.quote(Path(sys.prefix).name)} pytest && "
    if importlib.util.find_spec("pip"):
        return f"{python} -m pip install pytest && "
    if shutil.which("uv") or Path(sys.prefix, "uv-receipt.toml").exists():
        return f"uv pip install --python {python} pytest && "
    return f"{python} -m ensurepip && {python} -m pip install pytest && "
