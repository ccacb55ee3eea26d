"""Lull's public values behave as the frozen dataclasses that extensions take them for."""

import copy
import dataclasses
import pickle

import pytest

from lull import Image, Text, Thinking, UserMessage


def test_values_compare_and_hash_by_class_and_by_the_fields_that_count():
    assert UserMessage("a", timestamp=1) == UserMessage("a", timestamp=2)
    assert UserMessage("a") != UserMessage("b")
    assert Text("a") != Thinking("a")
    assert len({Text("a"), Text("a"), Text("b"), Thinking("a")}) == 3


def test_repr_leaves_out_what_is_marked_so():
    assert repr(Text("a")) == "Text(text='a', signature=None)"
    assert repr(Image("AAAA", "image/png")) == "Image(mime_type='image/png')"


def test_values_cannot_be_changed_but_can_be_copied_and_extended():
    @dataclasses.dataclass(frozen=True)
    class Tagged(Text):
        tag: str = ""

    with pytest.raises(dataclasses.FrozenInstanceError):
        Text("a").text = "b"
    assert dataclasses.replace(Text("a"), text="b") == Text("b")
    assert pickle.loads(pickle.dumps(Text("a"))) == copy.deepcopy(Text("a"))
    assert Tagged("a", tag="x") != Tagged("a", tag="y")
