"""One small adapter per agent: how to configure it, start it, and call its tools.

Each keeps its defaults except: the mock as its model, and updates and telemetry off.
"""

import json
import os
import shutil
from abc import ABC, abstractmethod
from pathlib import Path

import fixtures
from mock_server import ToolCall

CONTEXT_WINDOW = 100_000_000  # so that nothing compacts
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def peer(relative: str) -> str:
    """The path of a file in the folder that holds the other agents."""
    return str(Path(os.environ.get("PEERS", "peers"), relative).absolute())


def write(path: Path, content: object) -> None:
    """Write text as it is, and anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


class Agent(ABC):
    """An agent under test, with its own home, project and temporary folder."""

    def __init__(self, scratch: Path, url: str) -> None:
        self.url = url
        self.scratch = scratch
        self.state = scratch / "state"  # restored before every sample
        self.home = self.state / "home"
        self.project = self.state / "project"
        self.tmp = self.state / "tmp"

    @abstractmethod
    def interactive(self) -> list[str]:
        """The command that starts the terminal app as it comes."""

    @abstractmethod
    def configure(self) -> None:
        """Write what the agent needs into its empty home."""

    def env(self) -> dict[str, str]:
        """The agent's whole environment."""
        return {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "COLORTERM": "truecolor",
            "DO_NOT_TRACK": "1",
            # Python agents get cached bytecode even when installed without it.
            "PYTHONPYCACHEPREFIX": str(self.scratch / "pycache"),
        }

    def one_shot(self, prompt: str) -> list[str]:
        """The command that answers one prompt and exits."""
        return [*self.interactive(), "-p", prompt]

    def resume(self, messages: int, marked: bool = False) -> list[str]:
        """Write a session of this many messages, and return the command that opens it."""
        session = fixtures.write_pi_session(self.home / "session.jsonl", self.project, messages, marked)
        return [*self.interactive(), "--session", str(session)]

    def read(self, path: Path) -> ToolCall:
        """A call of the agent's tool for reading a file."""
        return ToolCall("read", {"path": str(path)})

    def edit(self, path: str, old: str, new: str) -> ToolCall:
        """A call of the agent's tool for replacing text in a file."""
        return ToolCall("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]})

    def bash(self, command: str) -> ToolCall:
        """A call of the agent's shell tool."""
        return ToolCall("bash", {"command": command})


class Pi(Agent):
    """pi, from the PEERS folder."""

    def interactive(self) -> list[str]:
        return [peer("js/node_modules/.bin/pi"), "--model", "mock/mock"]

    def configure(self) -> None:
        model = {"id": "mock", "contextWindow": CONTEXT_WINDOW}
        provider = {"baseUrl": self.url, "api": "openai-completions", "apiKey": "mock", "models": [model]}
        write(self.home / ".pi/agent/models.json", {"providers": {"mock": provider}})
        write(self.home / ".pi/agent/settings.json", {"theme": "dark", "defaultThinkingLevel": "medium"})

    def env(self) -> dict[str, str]:
        return super().env() | {"PATH": f"{peer('node/bin')}:{SYSTEM_PATH}", "PI_OFFLINE": "1"}


class Lull(Agent):
    """Lull, as LULL or the PATH names it."""

    def interactive(self) -> list[str]:
        name = os.environ.get("LULL", "lull")
        model = ["--base-url", self.url, "--api", "openai-chat", "--model", "mock"]
        command = os.path.abspath(shutil.which(name) or name)
        return [command, *model, "--context-window", str(CONTEXT_WINDOW)]

    def configure(self) -> None:
        write(self.home / "lull/settings.toml", 'theme = "dark"\nthinking = "medium"\n')

    def env(self) -> dict[str, str]:
        return super().env() | {"LULL_HOME": str(self.home / "lull")}


AGENTS: dict[str, type[Agent]] = {"lull": Lull, "pi": Pi}
