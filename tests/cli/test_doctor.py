"""`lull doctor`, as typed."""

import os
import pty
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from lull_runtime.config.credentials import Credentials
from lull_runtime.config.keys import Grant
from support.command import LULL, lull
from support.sandbox import why_no_sandbox
from support.servers import FakeServer

pytestmark = pytest.mark.process
KEY = "sk-never-to-be-shown-0123456789"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path(os.environ["LULL_HOME"])).mkdir()
    return folder


def test_a_sound_set_up_passes_and_nothing_is_contacted_or_shown(home, monkeypatch):
    monkeypatch.setenv("MINE_KEY", KEY)
    with FakeServer() as server:
        settings = f'model = "mine/fake"\n[providers.mine]\nbase_url = "{server.url}"\napi_key_env = "MINE_KEY"\n'
        (home / "settings.toml").write_text(settings)
        (home / "mcp.json").write_text(f'{{"mcpServers": {{"web": {{"url": "{server.url}/mcp"}}}}}}')

        done = lull("doctor")

    assert done.returncode == 0
    assert "mine: a key in MINE_KEY" in done.stdout
    assert "web (not started)" in done.stdout
    assert KEY not in done.stdout
    assert not server.requests
    assert not server.lookups


def test_each_fault_gets_one_line(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY} and more")
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    monkeypatch.setenv("PATH", str(home))
    (home / "settings.toml").write_text('thinkng = "low"\nmodel = "anthropic/x"\n[keys]\nnew_lien = "ctrl+j"\n')
    (home / "auth.json").write_text('{"version": 1, "providers": {}}')
    (home / "auth.json").chmod(0o644)
    (home / "themes").mkdir()
    (home / "themes" / "mine.toml").write_text("[colors]\ntext = 'blurple'\n")
    (home / "extensions").mkdir()
    (home / "extensions" / "leaky.py").write_text("import os\nraise ValueError(os.environ['GROQ_API_KEY'])\n")

    done = lull("doctor")

    broken = [line for line in done.stdout.split("\n") if line.startswith("broken")]
    causes = ['"thinking"', "chmod 600", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "leaky.py:2", "mine.toml", '"new_line"']
    assert done.returncode == 1, done.stdout
    assert len(broken) == len(causes), done.stdout
    assert all(cause in line for cause, line in zip(causes, broken, strict=True)), done.stdout
    assert "git is missing" in done.stdout
    assert KEY not in done.stdout


@pytest.mark.parametrize(
    ("text", "cause"), [('{"mcpServers": {', "its servers are off"), ('{"mcpServers": {"web": {}}}', "web: ")]
)
def test_a_broken_file_of_mcp_servers_is_named(home, text, cause):
    (home / "mcp.json").write_text(text)

    done = lull("doctor")

    (broken,) = [line for line in done.stdout.split("\n") if line.startswith("broken")]
    assert "mcp.json" in broken
    assert cause in broken
    assert done.returncode == 1


def test_a_terminal_that_cannot_draw_is_named(home):
    ours, theirs = pty.openpty()
    dumb = os.environ | {"TERM": "dumb"}
    with open(ours, errors="replace") as screen, subprocess.Popen([LULL, "doctor"], stdout=theirs, env=dumb) as process:
        lines = list(takewhile(lambda line: "bindings" not in line, screen))
    os.close(theirs)

    assert process.returncode == 1
    assert any('TERM is "dumb"' in line for line in lines)


def test_sign_ins_commands_clouds_and_the_network_are_checked_without_running_anything(home, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:{KEY}@proxy.test:3128")
    (home / "settings.toml").write_text(
        f'[providers.vertex]\nproject = "p"\napi_key_command = "touch {home}/ran"\n'
        '[providers.azure]\napi_key_command = "true"\n'
        '[providers.groq]\napi_key_command = "no-such-vault read"\n'
        '[providers.openai]\napi_key_command = "true"\nregion = "eu"\n'
    )
    Credentials(home / "auth.json").set("chatgpt", Grant(KEY, "refresh-0123456789", expires_at=1))

    done = lull("doctor")

    assert "vertex: a key from a command, for https://aiplatform.googleapis.com/v1/projects/p/" in done.stdout
    assert "azure needs a resource" in done.stdout
    assert "providers.groq.api_key_command needs no-such-vault" in done.stdout
    assert "providers.openai.region has no effect" in done.stdout
    assert "chatgpt: signed in; its token has expired" in done.stdout
    assert "vertex is reached through the proxy http://proxy.test:3128" in done.stdout
    assert KEY not in done.stdout
    assert not (home / "ran").exists()


def test_it_probes_the_sandbox_and_names_the_cure(home, monkeypatch):
    if not why_no_sandbox():
        assert "bubblewrap refused a write outside" in lull("doctor").stdout
    if sys.platform == "linux":
        monkeypatch.setenv("PATH", str(home))
        assert "bwrap is missing: install the package bubblewrap" in lull("doctor").stdout
