"""Runs the `lull` command as a user would."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.servers import FakeServer

LULL = str(Path(sys.executable).with_name("lull"))


@pytest.fixture
def server():
    with FakeServer() as fake:
        yield fake


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    return folder


def lull(*arguments, stdin="", command=LULL, **options):
    done = subprocess.run([command, *map(str, arguments)], input=stdin, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def launch(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([LULL, *map(str, arguments)], text=True, **pipes | options)


def events(text):
    return [json.loads(line) for line in text.split("\n") if line]


def wait_for(process, wanted):
    """The first event of a `--mode json` process that has that type, or satisfies that function."""
    for line in process.stdout:
        event = json.loads(line)
        if wanted(event) if callable(wanted) else event["type"] == wanted:
            return event
    raise AssertionError(f"it ended first: {process.stderr.read()}")
