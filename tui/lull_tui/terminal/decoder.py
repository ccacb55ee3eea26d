"""Turns the terminal's bytes into keys, pastes and mouse events.

Textual's own parser drops the Alt of Alt+Enter, garbles an IME's text under the kitty protocol and escapes inside
a paste, and reads a paste one character at a time. It is still used for the mouse and for the names of keys.
"""

import codecs
import re
from collections.abc import Iterator

from textual import events, messages
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual._keyboard_protocol import FUNCTIONAL_KEYS
from textual._xterm_parser import XTermParser
from textual.message import Message

from lull_runtime.limits import PROMPT_CHARS
from lull_tui.keys import key_name

ESC = "\x1b"
_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_SEQUENCE = re.compile(r"\x1b(?:\[\[[A-E]|\[[0-?]*[ -/]*[@-~]|O[0-9]*[@-~])")
_UNFINISHED = re.compile(r"\x1b{1,2}(?:\[\[|\[[0-?]*[ -/]*|O[0-9]*)?\Z")
_XTERM_KEY = re.compile(r"\x1b\[27;(\d{1,3});(\d{1,7})~")
_KITTY_KEY = re.compile(r"\x1b\[(\d{0,7})(?::[\d:]*)?(?:;(\d{0,3})(?::(\d))?(?:;([\d:]*))?)?([u~ABCDFHPQRS])")
_PASTED_CONTROL = re.compile(r"\x1b\[(?:27;5;(10[569])~|(10[569]);5u)")  # how tmux sends a pasted tab or line end
_MODIFIERS = ("shift", "alt", "ctrl", "super")
_KEYPAD = {"decimal": ".", "divide": "/", "multiply": "*", "subtract": "-", "add": "+", "equal": "="}


class Decoder:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held = ""
        self._paste: list[str] | None = None
        self._pasted = 0
        self._mouse = XTermParser()

    @property
    def patience(self) -> float | None:
        """How long to wait for the rest of an unfinished sequence before calling `give_up`."""
        if self._paste is not None:
            return 5.0
        if not self._held:
            return None
        return 0.0 if self._held.strip(ESC) == "" else 0.5

    def feed(self, data: bytes) -> Iterator[Message]:
        text, self._held, at = self._held + self._decode(data), "", 0
        while at < len(text):
            if self._paste is not None:
                end = text.find(_PASTE_END, at)
                if end < 0:
                    keep = max(at, len(text) - len(_PASTE_END))
                    self._collect(text[at:keep])
                    self._held = text[keep:]
                    return
                self._collect(text[at:end])
                yield self._end_paste()
                at = end + len(_PASTE_END)
            elif text[at] != ESC:
                yield _plain(text[at])
                at += 1
            elif _UNFINISHED.match(text, at):
                self._held = text[at:]
                return
            elif found := _SEQUENCE.match(text, at):
                yield from self._sequence(found[0])
                at = found.end()
            elif text[at + 1] != ESC:
                yield _with_alt(_plain(text[at + 1]))
                at += 2
            elif (found := _SEQUENCE.match(text, at + 1)) and found[0][2:] in ("A", "B", "C", "D", "3~"):
                yield from map(_with_alt, _keys(found[0]))  # Alt and an arrow, as Apple's Terminal sends it
                at = found.end()
            else:
                yield _plain(ESC)
                at += 1

    def give_up(self) -> Iterator[Message]:
        """Nothing more came: what was held stands for itself."""
        held, self._held = self._held, ""
        if self._paste is not None:
            self._collect(held)
            yield self._end_paste()
        elif not held.strip(ESC):
            yield from map(_plain, held)
        elif len(held) == 2:
            yield _with_alt(_plain(held[1]))

    def _collect(self, text: str) -> None:
        if self._paste is not None and self._pasted <= 2 * PROMPT_CHARS:  # enough for the editor to refuse it
            self._paste.append(text)
            self._pasted += len(text)

    def _end_paste(self) -> events.Paste:
        text, self._paste, self._pasted = "".join(self._paste or ()), None, 0
        return events.Paste(_PASTED_CONTROL.sub(lambda found: chr(int(found[1] or found[2]) - 96), text))

    def _sequence(self, sequence: str) -> Iterator[Message]:
        if sequence == _PASTE_START:
            self._paste = []
        elif sequence in ("\x1b[I", "\x1b[O"):
            yield events.AppFocus() if sequence[-1] == "I" else events.AppBlur()
        elif sequence in ("\x1b[?2026;1$y", "\x1b[?2026;2$y"):
            yield messages.TerminalSupportsSynchronizedOutput()
        elif sequence.startswith("\x1b[<"):
            if len(sequence) < 32 and (event := self._mouse.parse_mouse_code(sequence)):
                yield event
        else:
            yield from _keys(sequence)


def _plain(character: str) -> events.Key:
    known = ANSI_SEQUENCES_KEYS.get(character)
    return events.Key(known[0].value if isinstance(known, tuple) else key_name(character), character)


def _with_alt(key: events.Key) -> events.Key:
    *modifiers, name = key.key.split("+")
    if len(name) == 1 and name.isupper():
        modifiers, name = ["shift"], name.lower()
    return events.Key("+".join([*sorted({"alt", *modifiers}), name]), None)


def _character(code: str) -> str:
    number = int(code[:8] or 0)
    return chr(number) if number <= 0x10FFFF and not 0xD800 <= number <= 0xDFFF else "\ufffd"


def _keys(sequence: str) -> Iterator[events.Key]:
    if found := _XTERM_KEY.fullmatch(sequence):
        sequence = f"\x1b[{found[2]};{found[1]}u"
    if not (found := _KITTY_KEY.fullmatch(sequence)):
        known = ANSI_SEQUENCES_KEYS.get(sequence)
        if isinstance(known, tuple):
            yield from (events.Key(key.value, None) for key in known)
        elif isinstance(known, str):
            yield _plain(known)
        return
    code, bits, phase, text, final = found.groups("")
    modifiers = {name for bit, name in enumerate(_MODIFIERS) if max(int(bits or 1) - 1, 0) >> bit & 1}
    name = "backspace" if (code, final) == ("8", "u") else FUNCTIONAL_KEYS.get(f"{code or 1}{final}")
    if phase == "3" or not (name or final == "u"):  # a release, or no key at all
        return
    if text and modifiers <= {"shift"}:
        yield from (_plain(_character(part)) for part in text.split(":"))
        return
    name = _KEYPAD.get(name, name) if name else _character(code)
    if len(name) == 1 and modifiers <= {"shift"}:
        yield _plain(name.upper()[0] if modifiers else name)
        return
    if len(name) == 1 and not name.isalpha():
        modifiers.discard("shift")  # it was needed to type the symbol
    yield events.Key("+".join([*sorted(modifiers), key_name(name.lower())]), None)
