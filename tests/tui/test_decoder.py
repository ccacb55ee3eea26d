import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual import events

from lull_tui.keys import GROUPS, Keymap, parse_key
from lull_tui.terminal.decoder import Decoder


def decoded(*chunks):
    decoder = Decoder()
    found = [event for chunk in chunks for event in decoder.feed(chunk.encode() if isinstance(chunk, str) else chunk)]
    return [
        event.key if isinstance(event, events.Key) else getattr(event, "text", type(event).__name__)
        for event in [*found, *decoder.give_up()]
    ]


@pytest.mark.parametrize(
    ("sent", "key"),
    [
        ("\x1b\r", "alt+enter"),
        ("\x1b[13;3u", "alt+enter"),
        ("\x1b[27;3;13~", "alt+enter"),
        ("\x1b[13;2u", "shift+enter"),
        ("\x1b[27;2;13~", "shift+enter"),
        ("\n", "ctrl+j"),
        ("\x1b[1089::99;5u", "ctrl+c"),  # on a Russian layout
        ("\x1b[959::111;5u", "ctrl+o"),  # on a Greek one
        ("\x1b[97::113;5u", "ctrl+a"),  # on a French one, where the letter counts and not its place
        ("\x1b]11;rgb:0000/0000/0000\x07a", "a"),
        ("\x1b]52;c;aGk=\x1b\\a", "a"),
        ("\x1bP>|tmux 3.4\x1b\\a", "a"),
        ("\x1b]lA title\x1b\\a", "a"),
        ("\x1b]", "alt+]"),
        ("\x1b[1;3A", "alt+up"),
        ("\x1b\x1b[A", "alt+up"),
        ("\x1bOA", "up"),
        ("\x1b\x7f", "alt+backspace"),
        ("\x1b[27;2;127~", "shift+backspace"),
        ("\x1bb", "alt+b"),
        ("\x1b<", "alt+<"),
        ("\x1b[27;4;60~", "alt+<"),
        ("\x1b[27;6;70~", "ctrl+shift+f"),
        ("\x1b[102;6u", "ctrl+shift+f"),
        ("\x1b[27;2;76~", "shift+l"),
        ("\x1b[99;133u", "ctrl+c"),  # with Num Lock on
        ("\x1b[45;5u", "ctrl+-"),
        ("\x1f", "ctrl+_"),
        ("\x1d", "ctrl+]"),
        ("\x1b[93;5u", "ctrl+]"),
        ("\x1b\x1d", "ctrl+alt+]"),
        ("\x1b[Z", "shift+tab"),
        ("\x1b[9;2u", "shift+tab"),
        ("\x1b[1;5H", "ctrl+home"),
        ("\x1b[5~", "pageUp"),
        ("\x1b[57414u", "enter"),
        ("\x1b[27u", "esc"),
        ("\x1b", "esc"),
    ],
)
def test_a_key_arrives_under_the_name_that_settings_use(sent, key):
    assert decoded(sent) == [parse_key(key)]


def test_alt_enter_split_by_the_network_is_no_escape():
    assert decoded("\x1b", "\r") == ["alt+enter"]


def test_text_from_an_ime_appears_once_in_either_form():
    codes = ":".join(str(ord(character)) for character in "今天天气很好")
    assert "".join(decoded(f"\x1b[32;;{codes}u")) == "".join(decoded("今天天气很好")) == "今天天气很好"


def test_a_paste_keeps_its_escapes_and_the_line_ends_that_tmux_encodes():
    assert decoded("\x1b[200~a\x1b[31m\x1b[106;5ub\x1b[27;5;106~\tc\x1b[201~x") == ["a\x1b[31m\nb\n\tc", "x"]


def test_unknown_reports_and_bad_bytes_do_not_become_text_or_errors():
    assert decoded("\x1b[?62;4c\x1b[99999999999999999999u\x1b[<0;;M") == []
    assert len(decoded(b"\xff")) == 1


PIECES = ["a", "é", "中", "\r", "\x1b\r", "\x1b[A", "\x1b[13;2u", "\x1b[200~x\ry\x1b[201~", "\x1b[<0;3;4M", "\x1b[I"]


@given(st.lists(st.sampled_from(PIECES), max_size=8), st.integers(1, 7))
def test_any_chunking_gives_the_same_events(pieces, size):
    data = "".join(pieces).encode()
    whole = decoded(data)
    assert len(whole) == len(pieces)
    assert decoded(*(data[at : at + size] for at in range(0, len(data), size))) == whole


def test_a_choice_replaces_the_default_and_takes_its_key_from_another_action():
    keys = Keymap({"new_line": "Enter", "submit": ["Ctrl + J", "super+return"], "model": "ctrl+k", "suspend": []})
    assert keys.errors == []
    assert (keys.keys("new_line"), keys.keys("submit")) == (["enter"], ["ctrl+j", "super+enter"])
    assert keys.keys("delete_to_line_end") == keys.keys("suspend") == []
    assert (keys.keys("confirm"), keys.keys("undo")) == (["enter"], ["ctrl+-", "ctrl+_"])


def test_mistakes_name_the_setting_and_leave_the_defaults():
    keys = Keymap({"folow_up": "f2", "undo": "ctlr+u", "yank": "ctrl+entre", "top": "f3", "bottom": "f3"})
    assert keys.errors == [
        'settings.toml: keys.folow_up: no such action; did you mean "follow_up"?',
        'settings.toml: keys.undo: unknown modifier "ctlr" in "ctlr+u"; did you mean "ctrl"?',
        'settings.toml: keys.yank: unknown key "ctrl+entre"; did you mean "enter"?',
        'settings.toml: keys.bottom: "f3" is also given to top; choose another key',
    ]
    assert keys.keys("yank") == ["ctrl+y"]


def test_a_binding_that_is_no_text_is_reported_and_spares_the_others():
    keys = Keymap({"undo": 5, "yank": ["f2", True], "New-Line": "f4"})
    advice = 'write a key in quotes, such as "ctrl+k", or a list of them'
    assert keys.errors == [f"settings.toml: keys.undo: {advice}", f"settings.toml: keys.yank: {advice}"]
    assert (keys.keys("yank"), keys.keys("new_line")) == (["ctrl+y"], ["f4"])


def test_no_default_key_hides_another_in_its_group():
    for group, actions in GROUPS.items():
        for name, action in actions.items():
            assert all(Keymap.default().action(parse_key(key), group) == name for key in action.keys.split())


@pytest.mark.parametrize("start", ["\x1b]52;c;aGVs", "\x1b]11;rgb:00", "\x1bP>|tmux", "\x1bP1+r54"])
def test_the_rest_of_a_terminals_reply_is_awaited_longer_than_that_of_a_key(start):
    reply = Decoder()
    key = Decoder()
    assert list(reply.feed(start.encode())) == []
    assert list(key.feed(b"\x1b]")) == []
    assert reply.seconds_to_wait > 2 * key.seconds_to_wait
