from pathlib import Path

import pytest

import lull


@pytest.mark.parametrize(
    ("size", "text"),
    [(1, "1 byte"), (999, "999 bytes"), (48_000, "48 kB"), (999_600, "1 MB"), (1_540_000, "1.5 MB"), (5e10, "50 GB")],
)
def test_sizes(size, text):
    assert lull.format_size(size) == text


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.012, "12 ms"), (0.9999, "1.0 s"), (125, "2 min 5 s"), (4200, "1 h 10 min")]
)
def test_durations(seconds, text):
    assert lull.format_duration(seconds) == text


def test_counts():
    assert lull.counted(1, "match", "matches") == "1 match"
    assert lull.counted(1200, "file") == "1,200 files"


def test_lists():
    assert lull.first_few(["a", "b"], 2) == "a, b"
    assert lull.first_few(["a", "b", "c"], 2) == "a, b and 1 more"


def test_text_cannot_close_its_code_block():
    assert lull.code_block("a `b`", "py") == "```py\na `b`\n```"
    assert lull.code_block("````") == "`````\n````\n`````"


def test_the_key_of_a_path_stays_as_stored_folders_have_it():
    assert lull.path_key(Path("/src/project")) == "5744b1258f4498f7"


@pytest.mark.parametrize("make_safe", [lull.clean_text, lull.one_line, lull.escape_name])
def test_no_cleaner_lets_a_control_or_a_bidi_override_through(make_safe):
    assert make_safe("a\x1b]0;title\x07\x1b[2J\x9b\u202e\u2066\ud83d\x00b").isprintable()


def test_one_line_is_cut_with_a_mark():
    assert lull.one_line(" one\n\ttwo three", 9) == "one two …"
