"""A signal can come while a thread is still importing the session's code."""

import signal
import sys

import pytest

from support.terminal import Terminal

PROGRAM = """
import os, sys, threading
from importlib.machinery import ModuleSpec
from lull._cli.main import main

class NeverLoads:
    def find_spec(self, name, *_):
        return ModuleSpec(name, self) if name == "lull_runtime.system.processes" else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        os.kill(os.getpid(), NUMBER)
        threading.Event().wait()

sys.meta_path.insert(0, NeverLoads())
main()
"""


@pytest.mark.process
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_it_ends_without_a_traceback_while_a_module_is_half_loaded(tmp_path, number):
    terminal = Terminal([sys.executable, "-c", PROGRAM.replace("NUMBER", str(int(number))), "--demo"], tmp_path)
    try:
        status = terminal.exit_status()
    finally:
        terminal.close()

    assert b"Traceback" not in terminal.output
    assert status == 128 + number
