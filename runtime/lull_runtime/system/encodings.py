"""Finds out how a text file is encoded, so that it can be read as its author saw it and saved byte for byte."""

import codecs
import re
from dataclasses import dataclass

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_DECLARED = re.compile(rb"""(?:coding|charset)\s*[:= ]\s*["']?([-\w.]+)""", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    mark: bytes = b""
    certain: bool = True  # False: some legacy encoding, but hardly the Western one that it is read as

    @property
    def wide(self) -> bool:
        return self.name.startswith(("utf-16", "utf-32"))

    def decode(self, data: bytes) -> str:
        """Bytes that mean nothing become lone surrogates, which `encode` turns back."""
        return data.removeprefix(self.mark).decode(self.name, self._errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name, self._errors)

    def read(self, data: bytes) -> str:
        """For showing, not for saving: it never fails."""
        return data.removeprefix(self.mark).decode(self.name, "replace")

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.wide else "surrogateescape"


def detect(data: bytes) -> Encoding | None:
    """The encoding of a file, or of its start. None if it is not text."""
    for mark, name in _MARKS:
        if data.startswith(mark):
            return Encoding(name, mark)
    if b"\0" in (head := data[:8192]):
        return _unmarked_utf16(head)
    if data.isascii():
        return _declared(data) or Encoding()
    text, _ = codecs.utf_8_decode(data, "replace", False)
    broken = text.count("\ufffd") - data.count("\ufffd".encode())
    sound = len(text) - len(text.encode("ascii", "ignore")) - broken
    if sound and not broken:
        return Encoding()
    if declared := _declared(data):
        return declared
    if sound >= max(broken, 1):
        return Encoding()  # UTF-8 with a few stray bytes
    # Western text has an accent here and there; other scripts come as whole runs of high bytes.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data[:1_000_000])]
    return Encoding("cp1252", certain=2 * sum(run for run in runs if run > 2) <= sum(runs))


def legible(text: str) -> str:
    """Decoded text with U+FFFD for the bytes that meant nothing."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _unmarked_utf16(head: bytes) -> Encoding | None:
    for name, low, high in (("utf-16-le", head[::2], head[1::2]), ("utf-16-be", head[1::2], head[::2])):
        if high.count(0) > max(len(high) // 4, 4 * low.count(0)):
            text = head[: len(head) // 2 * 2].decode(name, "replace")
            if not re.search("[\x00-\x08\x0e-\x1a\ufffd]", text[:-1] if len(head) == 8192 else text):
                return Encoding(name)
    return None


def _declared(data: bytes) -> Encoding | None:
    """What a comment or tag at the top says, as in Python, Ruby, XML, HTML and CSS, if the bytes bear it out."""
    top = b"\n".join(
        line for line in data[:1024].split(b"\n")[:8] if line.lstrip().startswith((b"#", b"<", b"@", b"/"))
    )
    if not (found := _DECLARED.search(top)):
        return None
    try:
        name = codecs.lookup(found[1].decode()).name
        sample = data[: data.rfind(b"\n") + 1] or data
        if name.startswith(("utf", "ascii", "unicode", "raw")) or sample.decode(name).encode(name) != sample:
            return None
        return Encoding(name) if "a\n".encode(name) == b"a\n" else None
    except (LookupError, ValueError):
        return None
