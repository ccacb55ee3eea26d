"""Turns the terminal's bytes into keys, pastes and mouse events.

Textual's own parser drops the Alt of Alt+Enter, garbles an IME's text under the kitty protocol and escapes inside
a paste, and reads a paste one character at a time. It is still used for the mouse and for the names of keys.
"""

import codecs
import re
from collections.abc import Iterator

from textual import events, messages
from textual.message import Message

from lull_runtime.limits import PROMPT_CHARS
from lull_tui.keys import key_name
from lull_tui.textual_adapter import ANSI_KEYS, KITTY_KEYS, MouseParser

ESC = "\x1b"
_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"
_FOCUS_IN = "\x1b[I"
_FOCUS_OUT = "\x1b[O"
_SUPPORTS_SYNCHRONIZED_OUTPUT = ("\x1b[?2026;1$y", "\x1b[?2026;2$y")
_MOUSE_START = "\x1b[<"
_LONGEST_MOUSE_REPORT = 31

_SEQUENCE = re.compile(r"\x1b(?:\[\[[A-E]|\[[0-?]*[ -/]*[@-~]|O[0-9]*[@-~])")
# A terminal's late answer to some program's question, as an OSC, DCS or APC string. Alt with ], P or _ starts alike.
_REPLY_START = r"\x1b(?:\][0-9lL]|P[0-9>!$+]|_G)[^\x07\x1b]*"
_REPLY = re.compile(rf"{_REPLY_START}(?:\x07|\x1b\\)")
_SURELY_A_REPLY = re.compile(r"\x1b(?:\][0-9]+;|P[0-9>!]?[$+|])")  # nobody types this much of one
_UNFINISHED = re.compile(rf"(?:\x1b{{1,2}}(?:\[\[|\[[0-?]*[ -/]*|O[0-9]*|[\]P_])?|{_REPLY_START}\x1b?)\Z")
_ALT_AND_ARROW = re.compile(r"\x1b(?P<key>\x1b(?:[\[O][A-D]|\[3~))")  # or Delete, as Apple's Terminal sends them
_XTERM_KEY = re.compile(r"\x1b\[27;(?P<modifiers>\d{1,3});(?P<code>\d{1,7})~")
_KITTY_KEY = re.compile(
    r"""
    \x1b\[ (?P<code>\d{0,7}) (?: :(?P<shifted>\d*) (?::(?P<base>\d*))? )?
    (?: ;(?P<modifiers>\d{0,3}) (?::(?P<phase>\d))? (?:;(?P<text>[\d:]*))? )?
    (?P<final>[u~ABCDFHPQRS])
    """,
    re.VERBOSE,
)
_KITTY_RELEASE = "3"
_PASTED_CONTROL = re.compile(r"\x1b\[(?:27;5;(10[569])~|(10[569]);5u)")  # how tmux sends a pasted tab or line end
_CONTROL_OF_CODE = {"105": "\t", "106": "\n", "109": "\r"}  # Ctrl+I, Ctrl+J and Ctrl+M
_MODIFIER_BITS = {"shift": 1, "alt": 2, "ctrl": 4, "super": 8}
_KEYPAD = {"decimal": ".", "divide": "/", "multiply": "*", "subtract": "-", "add": "+", "equal": "="}


class Decoder:
    """Decodes input that arrives in pieces. It holds an unfinished sequence back until the rest comes."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._paste: list[str] | None = None  # its pieces so far, while one is arriving
        self._paste_length = 0
        self._mouse = MouseParser()

    @property
    def seconds_to_wait(self) -> float | None:
        """How long to wait for the rest of an unfinished sequence before calling `give_up`; `None` if there is none."""
        if self._paste is not None:
            return 5.0
        if not self._held:
            return None
        if _SURELY_A_REPLY.match(self._held):  # its end, a Ctrl+G, would open the user's editor
            return 5.0
        if not self._held.strip(ESC):  # most likely the Esc key
            return 0.0
        return 0.5

    def feed(self, data: bytes) -> Iterator[Message]:
        """Yield the events that `data` completes."""
        text = self._held + self._utf8.decode(data)
        self._held = ""
        at = 0
        while at < len(text):
            if self._paste is not None:
                end = text.find(_PASTE_END, at)
                if end < 0:
                    held_from = max(at, len(text) - len(_PASTE_END))  # the end mark may be arriving in pieces
                    self._add_to_paste(text[at:held_from])
                    self._held = text[held_from:]
                    return
                self._add_to_paste(text[at:end])
                yield self._end_paste()
                at = end + len(_PASTE_END)
            elif text[at] != ESC:
                yield _plain_key(text[at])
                at += 1
            elif _UNFINISHED.match(text, at):
                self._held = text[at:]
                return
            else:
                found, at = self._read_escape(text, at)
                yield from found

    def give_up(self) -> Iterator[Message]:
        """Yield what was held back as the keys that it stands for by itself, since nothing more came."""
        held = self._held
        self._held = ""
        if self._paste is not None:
            self._add_to_paste(held)
            yield self._end_paste()
        elif not held.strip(ESC):
            yield from map(_plain_key, held)
        elif len(held) == 2:
            yield _with_alt(_plain_key(held[1]))

    def _read_escape(self, text: str, at: int) -> tuple[list[Message], int]:
        """Read what starts with the ESC at `at`. Returns its events, and where it ends."""
        sequence = _SEQUENCE.match(text, at)
        if sequence:
            return list(self._sequence_events(sequence[0])), sequence.end()
        reply = _REPLY.match(text, at)
        if reply:
            return [], reply.end()
        if text[at + 1] != ESC:
            return [_with_alt(_plain_key(text[at + 1]))], at + 2
        arrow = _ALT_AND_ARROW.match(text, at)
        if arrow:
            return [_with_alt(key) for key in _sequence_keys(arrow["key"])], arrow.end()
        return [_plain_key(ESC)], at + 1

    def _sequence_events(self, sequence: str) -> Iterator[Message]:
        if sequence == _PASTE_START:
            self._paste = []
        elif sequence == _FOCUS_IN:
            yield events.AppFocus()
        elif sequence == _FOCUS_OUT:
            yield events.AppBlur()
        elif sequence in _SUPPORTS_SYNCHRONIZED_OUTPUT:
            yield messages.TerminalSupportsSynchronizedOutput()
        elif not sequence.startswith(_MOUSE_START):
            yield from _sequence_keys(sequence)
        elif len(sequence) <= _LONGEST_MOUSE_REPORT:
            event = self._mouse.parse(sequence)
            if event:
                yield event

    def _add_to_paste(self, text: str) -> None:
        if self._paste is not None and self._paste_length <= 2 * PROMPT_CHARS:  # enough for the editor to refuse it
            self._paste.append(text)
            self._paste_length += len(text)

    def _end_paste(self) -> events.Paste:
        text = "".join(self._paste or ())
        self._paste = None
        self._paste_length = 0
        return events.Paste(_PASTED_CONTROL.sub(lambda found: _CONTROL_OF_CODE[found[1] or found[2]], text))


def _plain_key(character: str) -> events.Key:
    known = ANSI_KEYS.get(character)
    name = known[0].value if isinstance(known, tuple) else key_name(character)
    return events.Key(name, character)


def _with_alt(key: events.Key) -> events.Key:
    *modifiers, name = key.key.split("+")
    if len(name) == 1 and name.isupper():
        modifiers = ["shift"]
        name = name.lower()
    return _modified_key({"alt", *modifiers}, name)


def _modified_key(modifiers: set[str], name: str) -> events.Key:
    return events.Key("+".join([*sorted(modifiers), name]), None)


def _character(code: str) -> str:
    """Return the character with this decimal code, or U+FFFD if there is none."""
    number = int(code[:8] or 0)
    if number > 0x10FFFF or number in range(0xD800, 0xE000):
        return "\ufffd"
    return chr(number)


def _sequence_keys(sequence: str) -> Iterator[events.Key]:
    """Yield the keys of a whole sequence, in xterm's form, kitty's or a traditional one."""
    xterm = _XTERM_KEY.fullmatch(sequence)
    if xterm:
        sequence = f"\x1b[{xterm['code']};{xterm['modifiers']}u"
    kitty = _KITTY_KEY.fullmatch(sequence)
    if kitty:
        yield from _kitty_keys(kitty)
        return
    known = ANSI_KEYS.get(sequence)
    if isinstance(known, tuple):
        for key in known:
            yield events.Key(key.value, None)
    elif isinstance(known, str):
        yield _plain_key(known)


def _kitty_keys(report: re.Match[str]) -> Iterator[events.Key]:
    code = report["code"]
    final = report["final"]
    name = KITTY_KEYS.get(f"{code or 1}{final}")
    if code == "8" and final == "u":
        name = "backspace"
    is_key = name is not None or final == "u"
    if not is_key or report["phase"] == _KITTY_RELEASE:
        return
    bits = max(int(report["modifiers"] or 1) - 1, 0)
    modifiers = {modifier for modifier, bit in _MODIFIER_BITS.items() if bits & bit}
    is_typing = modifiers <= {"shift"}
    if is_typing and report["text"]:
        for text_code in report["text"].split(":"):
            yield _plain_key(_character(text_code))
        return
    name = _KEYPAD.get(name, name) if name else _character(code)
    if is_typing and len(name) == 1:
        if modifiers:
            name = _character(report["shifted"]) if report["shifted"] else name.upper()[0]
        yield _plain_key(name)
        return
    if report["base"] and not name.isascii():
        name = _character(report["base"])  # on a Russian or Greek layout, Ctrl goes with the Latin letter of that key
    if len(name) == 1 and not name.isalpha():
        modifiers.discard("shift")  # it was needed to type the symbol
    yield _modified_key(modifiers, key_name(name.lower()))
