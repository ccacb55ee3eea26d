"""The API keys and sign-ins that the user stored, in `auth.json`."""

import asyncio
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from lull_runtime.config.json_files import json_mistake
from lull_runtime.config.keys import Grant, Key, clean_key, is_number, secrets_of
from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.system.decoding import decode_file
from lull_runtime.system.files import write_whole
from lull_runtime.system.locks import updating

VERSION = 1
_ENDED = "sign_in_ended"
_SIGN_IN_FIELDS = ("refresh_token", "expires_at", "refresh_at", "data")


class Credentials:
    """Reads and changes `auth.json`. If the file is broken, every method raises SetupError and leaves it as it is.

    A sign-in is stored as a key with a `sign_in` table beside it, so a Lull that knows only keys opens the file too.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.printed_keys: dict[str, Key] = {}  # by the command that printed each; they never reach the disk
        self.command_locks: dict[str, asyncio.Lock] = {}
        self._stamp: tuple[int, ...] = ()
        self._entries: dict[str, str | Grant] = {}
        self._secrets: tuple[str, ...] = ()

    def get(self, provider: str) -> str | None:
        """The provider's stored key, if there is one. That of a sign-in may have expired."""
        return self.stored().get(provider)

    def grant(self, provider: str) -> Grant | None:
        """What the user's sign-in to the provider yielded, if there was one."""
        entry = self._current().get(provider)
        return entry if isinstance(entry, Grant) else None

    def stored(self) -> dict[str, str]:
        """The keys, by provider."""
        return {name: entry.key if isinstance(entry, Grant) else entry for name, entry in self._current().items()}

    def secrets(self) -> tuple[str, ...]:
        """Every key and token that was seen here, also those that have since been replaced. Never raises."""
        with suppress(SetupError):
            self._current()
        return self._secrets

    def note_secret(self, key: Key | Grant | None) -> None:
        """Count a key among the `secrets`."""
        self._secrets += tuple(text for text in secrets_of(key) if text not in self._secrets)

    def set(self, provider: str, key: str | Grant) -> None:
        """Store the provider's key or sign-in in place of any earlier one."""
        stored = _encode(key)
        self.note_secret(key)
        with self._changing() as document:
            entry = document["providers"].setdefault(provider, {})
            entry.pop("sign_in", None)
            entry.update(stored)
            document.get("installation", {}).get(provider, {}).pop(_ENDED, None)

    def replace_grant(self, provider: str, old: Grant, new: Grant) -> None:
        """Put `new` in the place of `old`. If the user has since signed in or out, that stands."""
        self.note_secret(new)
        with self._changing() as document:
            if _holds(document, provider, old):
                document["providers"][provider].update(_encode(new))

    def end_grant(self, provider: str, old: Grant, reason: str) -> None:
        """Remove a sign-in that the server has ended, and keep the reason for `why_ended`."""
        with self._changing() as document:
            if _holds(document, provider, old):
                del document["providers"][provider]
                document.setdefault("installation", {}).setdefault(provider, {})[_ENDED] = reason

    def why_ended(self, provider: str) -> str | None:
        """Why the server ended the last sign-in, if it did. Another request or process may have learnt of it."""
        return self.installation(provider).get(_ENDED)

    def remove(self, provider: str) -> bool:
        """Forget the provider's key or sign-in. Returns whether there was one."""
        if provider not in self._read()["providers"]:
            return False
        with self._changing() as document:
            return document["providers"].pop(provider, None) is not None

    def installation(self, provider: str) -> dict[str, str]:
        """What the provider's sign-in keeps from one time to the next, such as the id that it gave this computer."""
        return dict(self._read().get("installation", {}).get(provider, {}))

    def set_installation(self, provider: str, values: Mapping[str, str]) -> None:
        """Store what `installation` returns. It outlasts signing out."""
        with self._changing() as document:
            document.setdefault("installation", {})[provider] = dict(values)

    @contextmanager
    def _changing(self) -> Iterator[Json]:
        with updating(self.path):
            document = self._read()
            yield document
            self._write(document)

    def _current(self) -> dict[str, str | Grant]:
        """The entries, read again only if the file has changed: another Lull may have stored one."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise self._broken(error.strerror) from None
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if stamp != self._stamp:
            self._entries = {name: self._decode(name, entry) for name, entry in self._read()["providers"].items()}
            for entry in self._entries.values():
                self.note_secret(entry)
            self._stamp = stamp
        return self._entries

    def _decode(self, provider: str, entry: Json) -> str | Grant:
        key = clean_key(entry["key"], f'{self.path}: the key of "{provider}"')
        if "sign_in" not in entry:
            return key
        details = entry["sign_in"]
        if not _is_sign_in(details):
            raise self._broken(f'the "sign_in" of "{provider}" is not as Lull wrote it')
        return Grant(key, **{name: details[name] for name in _SIGN_IN_FIELDS if name in details})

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
            raise self._broken(f"line {error.lineno} is not valid JSON ({json_mistake(error)})") from None
        except (ValueError, RecursionError):
            raise self._broken("it is not valid JSON") from None
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise SetupError(f"{self.path}: a newer Lull wrote this file (version {version}); upgrade Lull")
        entries = document.get("providers") if version == VERSION else None
        if not isinstance(entries, dict) or not all(map(_holds_key, entries.values())):
            raise self._broken('expected {"version": 1, "providers": {"NAME": {"key": "..."}}}')
        installation = document.get("installation", {})
        if not isinstance(installation, dict) or not all(map(_is_table_of_texts, installation.values())):
            raise self._broken('"installation" is not as Lull wrote it')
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


def _holds(document: Json, provider: str, grant: Grant) -> bool:
    return bool(document["providers"].get(provider, {}).get("key") == grant.key)


def _encode(key: str | Grant) -> Json:
    if isinstance(key, str):
        return {"key": clean_key(key, "the key")}
    details = {name: getattr(key, name) for name in _SIGN_IN_FIELDS}
    if not _is_sign_in(details):
        raise SetupError("the sign-in cannot be stored: its times must be numbers, and its data a dict of strings")
    return {"key": clean_key(key.key, "the key of the sign-in"), "sign_in": details}


def _is_sign_in(details: object) -> bool:
    if not isinstance(details, dict):
        return False
    times = [details.get("expires_at"), details.get("refresh_at")]
    return (
        all(moment is None or is_number(moment) for moment in times)
        and isinstance(details.get("refresh_token"), str | None)
        and _is_table_of_texts(details.get("data", {}))
    )


def _is_table_of_texts(table: object) -> bool:
    return isinstance(table, dict) and all(isinstance(value, str) for value in table.values())
