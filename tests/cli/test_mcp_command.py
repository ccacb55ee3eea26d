"""`lull mcp add`, `list` and `remove`."""

import json
import os
import shlex
import stat
from pathlib import Path

import pytest

from lull import read_json
from lull._cli import main
from lull._cli.mcp_arguments import is_subcommand

COMMENTED = """\
// Our servers, für alle.
{
\t"inputs": [],
\t"servers": {
\t\t"old": {"command": "a // b", "args": ["},"]} // the first
\t\t/* more to come */
\t},
}
"""


@pytest.fixture
def user_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(os.environ["LULL_HOME"]) / "mcp.json"


@pytest.fixture
def mcp(capfd, user_file):
    def run(line):
        status = main.run(["mcp", *shlex.split(line)])
        return status, "".join(capfd.readouterr())

    return run


def test_servers_are_added_listed_without_secrets_and_removed(mcp, user_file, tmp_path):
    assert mcp("add web -H 'Authorization: Bearer secret-token' 'https://example.com/mcp?key=secret-key'")[0] == 0
    assert mcp("add files --project -e A=b=c -- npx -y server --env x")[0] == 0

    assert stat.S_IMODE(user_file.stat().st_mode) == 0o600
    assert json.loads((tmp_path / ".mcp.json").read_text())["mcpServers"] == {
        "files": {"type": "stdio", "command": "npx", "args": ["-y", "server", "--env", "x"], "env": {"A": "b=c"}}
    }
    listed = mcp("list")[1]
    assert "  web    http  https://example.com/mcp?[hidden]\n" in listed
    assert "  files  stdio  npx -y server --env x\n" in listed

    assert "already" in mcp("add web https://example.com/other")[1]
    assert 'did you mean "files"' in mcp("remove file")[1]
    assert mcp("remove files")[0] == 0
    assert read_json(tmp_path / ".mcp.json") == {"mcpServers": {}}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_rest_of_the_file_stays_byte_for_byte(mcp, user_file, encoding, newline):
    user_file.parent.mkdir(exist_ok=True)
    before = COMMENTED.replace("\n", newline).encode(encoding)
    user_file.write_bytes(before)

    assert mcp("add new -- run")[0] == 0
    assert list(read_json(user_file)["servers"]) == ["old", "new"]
    assert mcp("remove new")[0] == 0
    assert user_file.read_bytes() == before

    assert mcp("remove old")[0] == 0
    assert read_json(user_file) == {"inputs": [], "servers": {}}
    assert "// the first" in user_file.read_text(encoding)


def test_a_broken_file_is_left_alone(mcp, user_file):
    user_file.parent.mkdir(exist_ok=True)
    user_file.write_text('{"mcpServers": {')
    status, output = mcp("add new -- run")

    assert status != 0
    assert "mcp.json:1: not valid JSON" in output
    assert user_file.read_text() == '{"mcpServers": {'


@pytest.mark.parametrize(
    "words",
    [
        "is broken, fix it",
        "add a test for it",
        "add support",
        "add a python server to src/app.py",
        "add the server at https://example.com/mcp",
        "list is wrong",
        "list -p",
        "remove the old server",
    ],
)
def test_a_prompt_is_not_taken_for_the_subcommand(words):
    assert not is_subcommand(words.split())


@pytest.mark.parametrize(
    "words", ["list", "add s npx -y x", "add s python x.py", "add -t sse s http://a/b", "remove s"]
)
def test_the_subcommand_is_recognised(words):
    assert is_subcommand(words.split())
