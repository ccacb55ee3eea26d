from dataclasses import replace

import pytest

import lull
from lull_runtime.tools.builtin import builtin_tools

TOOLS = {tool.name: tool for tool in builtin_tools()}


@pytest.mark.parametrize(
    ("name", "args", "subject"),
    [
        ("read", {"path": "a.py", "offset": 10, "limit": 10}, "a.py:10-19"),
        ("write", {"content": "x", "path": "a.py"}, "a.py"),
        ("edit", {"path": "a\u202e.py", "edits": []}, "a\ufffd.py"),
        ("bash", {"command": "ls -l\n", "timeout": 5}, "ls -l"),
        ("bash", {"command": 7}, "command=7"),
        ("grep", {"pattern": "x", "path": "src", "glob": "*.py"}, "x in src (*.py)"),
        ("find", {"pattern": "*.py"}, "*.py"),
        ("ls", {}, "."),
    ],
)
def test_a_stored_call_has_the_subject_that_its_tool_gives_it(name, args, subject):
    assert TOOLS[name].subject_of(args) == subject
    assert lull.call_line(name, args) == subject


def test_an_unknown_tools_arguments_are_summarised():
    assert lull.call_line("deploy", {"note": "first\nsecond"}) == "first …"
    assert lull.call_line("deploy", {"to": "prod", "n": 2, "files": ["a", "b"]}) == 'to="prod" n=2 (files: 2)'


def test_a_tools_own_subject_is_used_and_may_fail():
    tool = replace(TOOLS["ls"], name="deploy", subject=lambda args: f"to {args['to']}")
    assert tool.subject_of({"to": "prod"}) == "to prod"
    assert tool.subject_of({"n": 2}) == "n=2"
