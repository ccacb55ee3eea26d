"""Finds the encoding of a user's file through chardet, so that it reads as its author saw it and saves byte for byte.

chardet takes over 100 ms on first use, so it is asked only about files that are not plain UTF-8.
"""

import codecs
import re
from pathlib import Path

from lull_runtime.immutable import immutable
from lull_runtime.system.files import read_regular

HEAD_BYTES = 8192  # a NUL among the first this many bytes marks a binary file, or UTF-16

_PART_BYTES = 256 * 1024  # decoded at once: a text can take four times the memory of its bytes
_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,  # before UTF-16, whose mark it starts with
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_WESTERN = ("cp1252", "iso8859-1", "iso8859-15")
_OTHER_SCRIPTS = (
    *("cp1250", "iso8859-2", "cp1254", "iso8859-9", "cp1257"),
    *("cp1251", "koi8-r", "koi8-u", "iso8859-5", "cp1253", "iso8859-7", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949", "euc_kr"),
)
_SURE = 0.9  # chardet's confidence is above this for a declaration, such as `# coding: cp1251`
_NO_IDEA = 0.1  # and at most this when nothing fits well
_SURROGATE = re.compile("[\ud800-\udfff]")


@immutable
class Encoding:
    """How a file stores its text."""

    name: str = "utf-8"
    mark: bytes = b""  # the byte-order mark that the file starts with
    certain: bool = True  # False: some legacy encoding, but hardly the Western one that it is read as

    @property
    def wide(self) -> bool:
        """Whether it is UTF-16 or UTF-32, in which a byte 10 need not be a line feed."""
        return self.name in _WIDE

    def decode(self, data: bytes) -> str:
        """Decode for editing: bytes that mean nothing become lone surrogates, which `encode` turns back."""
        return data.removeprefix(self.mark).decode(self.name, self._errors)

    def encode(self, text: str) -> bytes:
        """Encode for saving, with the mark. Raises UnicodeEncodeError for a character that the encoding lacks."""
        return self.mark + text.encode(self.name, self._errors)

    def read(self, data: bytes) -> str:
        """Decode for showing: bytes that mean nothing become U+FFFD."""
        return data.removeprefix(self.mark).decode(self.name, "replace")

    def fits(self, data: bytes) -> bool:
        """Return whether `read` can be trusted with every byte."""
        try:
            data.decode(self.name)
        except UnicodeDecodeError:
            return False
        return self.certain

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.wide else "surrogateescape"


def detect(data: bytes) -> Encoding | None:
    """Return the encoding of a file, given all of it or its start, or None if it is not text."""
    for name, mark in _MARKS.items():
        if data.startswith(mark):
            return Encoding(name, mark)
    if b"\0" in data[:HEAD_BYTES]:
        wide, _ = _ask_chardet(data, _WIDE)
        return Encoding(wide) if wide else None
    if _is_utf8(data):
        return Encoding()
    return declared_in(data) or _undeclared_legacy(data)


def is_text(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is text, without finding its encoding if that can be."""
    return b"\0" not in head or detect(head) is not None


def declared_in(data: bytes) -> Encoding | None:
    """Return the legacy encoding that the file declares at its top, if it does and its bytes bear that out."""
    name, confidence = _ask_chardet(data, _WESTERN + _OTHER_SCRIPTS)
    if name and confidence > _SURE:
        return Encoding(name)
    return None


def read_line(data: bytes) -> str:
    """Decode one line of a search result, which is too little to ask chardet about."""
    return data.decode("utf-8-sig" if _is_utf8(data) else "cp1252", "replace")


def read_text(path: Path) -> str:
    """Read a text file in any common encoding, with LF line ends. Raises OSError, for a pipe or a device too."""
    data = read_regular(path)
    text = (detect(data) or Encoding()).read(data)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def has_stray_bytes(text: str) -> bool:
    """Return whether the text holds a lone surrogate, as `Encoding.decode` makes of a byte that means nothing."""
    return not text.isascii() and _SURROGATE.search(text) is not None


def legible(text: str) -> str:
    """Return decoded text with U+FFFD for the bytes that meant nothing."""
    if text.isascii():
        return text
    return _SURROGATE.sub("\ufffd", text)


def _undeclared_legacy(data: bytes) -> Encoding:
    """Return Windows-1252, which keeps every byte whatever the file really is, and say whether it looks right."""
    # In source code, the ASCII lines would outweigh the few that can tell.
    telling = b"\n".join(line for line in data.split(b"\n") if not line.isascii())
    name, confidence = _ask_chardet(telling, _WESTERN + _OTHER_SCRIPTS)
    looks_foreign = name in _OTHER_SCRIPTS and confidence > _NO_IDEA
    return Encoding("cp1252", certain=not looks_foreign)


def _is_utf8(data: bytes) -> bool:
    # chardet rules UTF-8 out at the first bad byte, which would garble every other letter of the file.
    if data.isascii():
        return True
    bad = -data.count("\ufffd".encode())
    not_ascii = 0
    parts = (data[start : start + _PART_BYTES] for start in range(0, len(data), _PART_BYTES))
    for text in codecs.iterdecode(parts, "utf-8", "replace"):
        bad += text.count("\ufffd")
        not_ascii += len(text) - len(text.encode("ascii", "ignore"))
    good = not_ascii - bad
    return good >= bad


def _ask_chardet(data: bytes, candidates: tuple[str, ...]) -> tuple[str | None, float]:
    """Return the likeliest of the candidates, or None if none fits, and chardet's confidence."""
    import chardet

    found = chardet.detect(
        data, include_encodings=("utf-8", *candidates), no_match_encoding="utf-8", compat_names=False
    )
    if found["encoding"] not in candidates:
        return None, 0
    return found["encoding"], found["confidence"]
