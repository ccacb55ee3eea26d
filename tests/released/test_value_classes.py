"""The public value classes are frozen dataclasses, with all that programs may have built on that."""

import copy
import dataclasses
import inspect
import pickle
import subprocess
import sys

import pytest

from lull import Text, UserMessage


def test_they_compare_hash_copy_and_show_by_their_fields():
    message = UserMessage("hello", timestamp=1)
    assert message == UserMessage(content="hello", timestamp=1) != UserMessage("bye", 1)
    assert hash(message) == hash(UserMessage("hello", 1))
    assert repr(message) == "UserMessage(content='hello', timestamp=1)"
    assert dataclasses.replace(message, content=(Text("bye"),)).text == "bye"
    assert dataclasses.asdict(message) == {"content": "hello", "timestamp": 1}
    assert pickle.loads(pickle.dumps(message)) == copy.deepcopy(message) == message
    assert UserMessage("now").timestamp > 1


def test_they_refuse_changes_and_wrong_arguments():
    message = UserMessage("hello")
    with pytest.raises(dataclasses.FrozenInstanceError):
        message.content = "bye"
    with pytest.raises(dataclasses.FrozenInstanceError):
        del message.content
    with pytest.raises(TypeError, match=r"UserMessage.__init__\(\) missing 1 required .* 'content'"):
        UserMessage()
    assert list(inspect.signature(UserMessage).parameters) == ["content", "timestamp"]


def test_they_can_be_subclassed_before_any_was_made():
    program = """
import dataclasses, lull

class Marked(lull.UserMessage):
    def __init__(self, mark):
        self.mark = mark
        super().__init__("marked", 1)

@dataclasses.dataclass(frozen=True)
class Tagged(lull.UserMessage):
    tag: str = ""

print(vars(Marked("x")))
print(Tagged("hello", 2, "y"))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == [
        "{'mark': 'x', 'content': 'marked', 'timestamp': 1}",
        "Tagged(content='hello', timestamp=2, tag='y')",
    ]
