import pytest

from lull_runtime.tools.builtin import builtin_tools
from lull_runtime.tools.types import ToolUse, Workspace


class Tools:
    """Calls the built-in tools as the runtime does: `await tools.read(path="a")`."""

    def __init__(self, folder):
        self.cwd = folder / "project"
        self.cwd.mkdir(exist_ok=True)
        self.workspace = Workspace(self.cwd, folder / "output", lambda text: text.replace("hunter2-token", "[secret]"))
        self.by_name = {tool.name: tool for tool in builtin_tools()}
        self.live = []

    def __getattr__(self, name):
        if (tool := self.by_name.get(name)) is None:
            raise AttributeError(name)
        return lambda **args: tool.run(tool.prepare(args), ToolUse("call", self.workspace, self.live.append))

    def put(self, name, content):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def swap(self, path, old, new):
        return self.edit(path=path, edits=[{"oldText": old, "newText": new}])


@pytest.fixture
async def tools(tmp_path):
    tools = Tools(tmp_path.resolve())
    yield tools
    await tools.workspace.runner.close()
