"""Opt-in tests against a real Ollama, which they start on a port of their own; docs/development.md says how."""

import json
import os
import socket
import subprocess

import pytest

from support.agents import write
from support.command import events, lull

OLLAMA = os.environ.get("LULL_TEST_OLLAMA")
GGUF = os.environ.get("LULL_TEST_GGUF")
TRAINED_WINDOW = 8_192  # of the model in that file
WITH_TOOLS = """{{ range .Tools }}{{ .Function.Name }} {{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
QUICK = "PARAMETER num_thread 1\nPARAMETER num_predict 4"
# The newest comes first in Ollama's list.
MODELS = {
    "wide": f'TEMPLATE """{WITH_TOOLS}"""\nPARAMETER num_ctx 32768',
    "narrow": f'TEMPLATE """{WITH_TOOLS}"""\nPARAMETER num_ctx 256',
    "usual": f'TEMPLATE """{WITH_TOOLS}"""',
    "toolless": 'TEMPLATE "{{ .Prompt }}"',
}

pytestmark = [
    pytest.mark.skipif(not (OLLAMA and GGUF), reason="LULL_TEST_OLLAMA or LULL_TEST_GGUF is not set"),
    pytest.mark.timeout(900),
]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    env = os.environ | {"HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    log = folder / "log"
    with subprocess.Popen([OLLAMA, "serve"], env=env, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as server:
        next(line for line in server.stderr if b"Listening on" in line)
        with log.open("wb") as file, subprocess.Popen(["cat"], stdin=server.stderr, stdout=file):
            try:
                for name, lines in MODELS.items():
                    recipe = write(folder / name, f"FROM {GGUF}\n{lines}\n{QUICK}\n")
                    subprocess.run([OLLAMA, "create", name, "-f", recipe], env=env, check=True, capture_output=True)
                yield f"http://{host}/v1"
            finally:
                server.terminate()


@pytest.fixture
def run(address, project, tmp_path, monkeypatch):
    monkeypatch.setenv("LULL_HOME", str(tmp_path / "home"))
    write(tmp_path / "home/settings.toml", f"compaction.enabled = false\nproviders.ollama.base_url = '{address}'")
    return lull


def windows(run):
    rows = [line.split() for line in run("--list-models").stdout.splitlines()]
    return {row[0].removeprefix("ollama/").removesuffix(":latest"): int(row[1].replace(",", "")) for row in rows}


def test_a_window_above_what_the_model_was_trained_for_is_not_believed(run):
    assert windows(run)["wide"] == TRAINED_WINDOW


def test_the_default_model_has_tools_and_too_large_a_window_is_lowered(run):
    flags = ["--model", "ollama", "--context-window", 64_000, "--max-steps", 1, "--tools", "ls"]
    done = run(*flags, "--mode", "json", "-p", "Say hi.")
    said = json.dumps(events(done.stdout))
    assert "toolless" not in said
    assert "cuts longer prompts, so that is used in place of 64,000" in said
    assert "no tool support" in run("--model", "ollama/toolless", "-p", "hi").stderr


def test_a_prompt_that_is_cut_is_no_success(run, address):
    flags = ["--base-url", address, "--model", "narrow", "--context-window", 64_000]
    done = run(*flags, "-p", "Say hi. " + "The sky is blue. " * 600)
    assert done.returncode == 1
    assert "Ollama cut the prompt" in done.stderr
