"""The API keys that the user stored, in `auth.json`."""

import json
import os
from pathlib import Path

from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.system.decoding import decode_file
from lull_runtime.system.files import write_whole
from lull_runtime.system.locks import updating

VERSION = 1


def clean_key(key: str, where: str) -> str:
    """The key without what pasting adds to it. An error names `where` and never the key."""
    key = key.strip(" \t\r\n\xa0\u200b\ufeff").strip("\"'").removeprefix("Bearer ").strip()
    if not key:
        raise SetupError(f"{where} is empty; paste the whole key")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise SetupError(f"{where} holds a space or a character that no key has; copy the key again, and nothing else")
    return key


class Credentials:
    """Reads and changes `auth.json`. If the file is broken, every method raises SetupError and leaves it as it is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: tuple[int, ...] = ()
        self._keys: dict[str, str] = {}

    def get(self, provider: str) -> str | None:
        """The provider's stored key, if there is one."""
        return self._current().get(provider)

    def stored(self) -> dict[str, str]:
        """The keys, by provider."""
        return dict(self._current())

    def secrets(self) -> list[str]:
        """Every secret that was seen here. Never raises."""
        try:
            return list(self._current().values())
        except SetupError:
            return []

    def set(self, provider: str, key: str) -> None:
        """Store the provider's key in place of any earlier one."""
        key = clean_key(key, "the key")
        with updating(self.path):
            document = self._read()
            document["providers"].setdefault(provider, {})["key"] = key
            self._write(document)

    def remove(self, provider: str) -> bool:
        """Forget the provider's key. Returns whether there was one."""
        with updating(self.path):
            document = self._read()
            if document["providers"].pop(provider, None) is None:
                return False
            self._write(document)
            return True

    def _current(self) -> dict[str, str]:
        """The keys, read again only if the file has changed: another Lull may have stored one."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise self._broken(error.strerror) from None
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if stamp != self._stamp:
            entries = self._read()["providers"].items()
            self._keys = {name: clean_key(entry["key"], f'{self.path}: the key of "{name}"') for name, entry in entries}
            self._stamp = stamp
        return self._keys

    def _read(self) -> Json:
        try:
            decoded = decode_file(self.path)
        except FileNotFoundError:
            return _empty_document()
        except OSError as error:
            raise self._broken(error.strerror) from None
        if decoded.damaged:
            raise self._broken("some bytes are not UTF-8 text")
        if not decoded.text.strip():
            return _empty_document()
        try:
            document = json.loads(decoded.text)
        except json.JSONDecodeError as error:
            raise self._broken(f"line {error.lineno} is not valid JSON ({error.msg})") from None
        except (ValueError, RecursionError):
            raise self._broken("it is not valid JSON") from None
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise SetupError(f"{self.path}: a newer Lull wrote this file (version {version}); upgrade Lull")
        entries = document.get("providers") if version == VERSION else None
        if not isinstance(entries, dict) or not all(map(_holds_key, entries.values())):
            raise self._broken('expected {"version": 1, "providers": {"NAME": {"key": "..."}}}')
        return dict(document)

    def _write(self, document: Json) -> None:
        write_whole(self.path, json.dumps(document, indent=2).encode() + b"\n", mode=0o600)
        self._stamp = ()

    def _broken(self, cause: str | None) -> SetupError:
        return SetupError(f"{self.path}: {cause}; fix the file, or delete it and use /login")


def _empty_document() -> Json:
    return {"version": VERSION, "providers": {}}


def _holds_key(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("key"), str)
