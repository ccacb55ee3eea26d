"""What the real command has loaded when it first paints, and when it is ready for a prompt."""

import json
import sys

import pytest

from support.servers import FakeServer
from support.terminal import Terminal

PROGRAM = """
import json, sys
from lull._cli.main import main

def note(name):
    with open(name, "w") as file:
        json.dump(list(sys.modules), file)

class Watcher:
    def find_spec(self, name, *_):
        if name == "lull_tui.startup":  # the app asks for it once it has painted
            note("painted.json")
        elif name == "anyio":  # the first of what is loaded ahead of time, once the session has started
            note("started.json")

sys.meta_path.insert(0, Watcher())
main()
"""
ON_DEMAND = {"pydantic", "httpx", "mcp", "acp", "PIL", "genai_prices", "markdown_it", "tomlkit", "yaml", "pathspec"}


@pytest.fixture
def loaded(tmp_path):
    with FakeServer("openai-chat") as server:
        flags = ["--base-url", server.url, "--model", "fake", "--context-window", "100000"]
        terminal = Terminal([sys.executable, "-c", PROGRAM, *flags], tmp_path)
        started = tmp_path / "started.json"
        try:
            terminal.until(lambda: started.exists() and started.read_text().endswith("]"))
        finally:
            terminal.close()
    return [set(json.loads((tmp_path / name).read_text())) for name in ("painted.json", "started.json")]


@pytest.mark.process
def test_the_first_paint_needs_no_session_and_the_session_no_heavy_library(loaded):
    painted, started = loaded

    assert "textual.app" in painted
    assert not painted & {
        *ON_DEMAND,
        "pygments",
        "lull_extensions",
        "lull_runtime.agent.runtime",
        "lull_runtime.events",
    }
    assert "lull_runtime.agent.runtime" in started
    assert any("permissions" in name for name in started)
    assert not started & ON_DEMAND
