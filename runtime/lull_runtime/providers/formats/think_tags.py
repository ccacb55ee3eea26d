"""Separates thinking from the answer, for servers that leave both in the text with `<think>` tags between them."""

import re

from lull_runtime.models import BlockKind

_OPEN = "<think>"
_CLOSE = "</think>"
_FENCE_OR_CLOSE = re.compile(r"^[ \t]*(```|~~~)|^</think>[ \t\r]*$", re.MULTILINE)


class ThinkTags:
    """Reads the start of a reply's text. Only a tag at the very start opens a thought."""

    def __init__(self) -> None:
        self.is_done = False  # all further text is the answer
        self._held = ""  # may be the start of a tag
        self._in_thought = False
        self._had_thought = False

    def split(self, text: str) -> list[tuple[BlockKind, str]]:
        """Take in the next piece of text, and return what is now known to be thinking or answer."""
        text = self._held + text
        self._held = ""
        if self._in_thought:
            return self._split_thought(text)
        start = text.lstrip()
        if start.startswith(_OPEN) and not self._had_thought:
            self._in_thought = True
            self._had_thought = True
            return self._split_thought(start.removeprefix(_OPEN))
        if not start or (_OPEN.startswith(start) and not self._had_thought):
            self._held = text[-1_000:]
            return []
        self.is_done = True
        return [("text", text.lstrip("\r\n") if self._had_thought else text)]

    def rest(self) -> list[tuple[BlockKind, str]]:
        """What was held back when the reply ended."""
        return [("thinking" if self._in_thought else "text", self._held)]

    def _split_thought(self, text: str) -> list[tuple[BlockKind, str]]:
        thought, close, answer = text.partition(_CLOSE)
        if close:
            self._in_thought = False
            return [("thinking", thought), *self.split(answer)]
        last_bracket = text.rfind("<")
        if last_bracket >= 0 and _CLOSE.startswith(text[last_bracket:]):
            self._held = text[last_bracket:]
            thought = text[:last_bracket]
        return [("thinking", thought)]


def split_at_lone_close(text: str) -> tuple[str, str] | None:
    """Return the thinking and the answer, if a closing tag stands on its own line, outside code and never opened.

    Some chat templates put the opening tag into the prompt, so the reply begins inside the thought.
    """
    if _CLOSE not in text:
        return None
    in_code = False
    for match in _FENCE_OR_CLOSE.finditer(text):
        if match[1]:
            in_code = not in_code
        elif not in_code:
            thought = text[: match.start()]
            if _OPEN in thought:
                return None
            return thought.rstrip(), text[match.end() :].lstrip("\r\n")
    return None
