"""The kinds of credentials that a request can carry."""

import os
import time
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from lull_runtime.errors import SetupError
from lull_runtime.immutable import immutable

_REFRESH_MARGIN = 180  # seconds before a token expires


@immutable
class AwsKeys:
    """Keys with which a request to AWS is signed."""

    id: str
    secret: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)
    expires_at: float | None = None


Key = str | AwsKeys


@immutable
class Grant:
    """What a sign-in yields. It is stored in `auth.json`, and its key and refresh token are redacted everywhere."""

    key: str = field(repr=False)  # sent with each request
    refresh_token: str | None = field(default=None, repr=False)
    expires_at: float | None = None  # as `time.time()` counts
    refresh_at: float | None = None  # when to refresh ahead of time; None waits until it expires
    data: Mapping[str, str] = field(default_factory=dict)  # whatever else a refresh or a revocation needs

    @classmethod
    def from_tokens(cls, answer: Mapping[str, Any], data: Mapping[str, str] | None = None) -> "Grant":
        """Make a grant from the answer of an OAuth token endpoint. Raises SetupError if it holds no token."""
        key = answer.get("access_token")
        if not isinstance(key, str):
            raise SetupError("the sign-in server sent no access token; try again")
        refresh_token = answer.get("refresh_token")
        if not isinstance(refresh_token, str):
            refresh_token = None
        lifetime = answer.get("expires_in")
        if not is_number(lifetime):
            return cls(key, refresh_token, data=data or {})
        expires_at = time.time() + answer["expires_in"]
        refresh_at = expires_at - min(_REFRESH_MARGIN, answer["expires_in"] / 2)
        if is_number(answer.get("earliest_refresh_at")):
            refresh_at = max(refresh_at, answer["earliest_refresh_at"])
        return cls(key, refresh_token, expires_at, refresh_at, data or {})


def is_number(value: object) -> bool:
    """Whether a value from JSON is a number that can stand for a time."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e18


def has_passed(moment: float | None) -> bool:
    """Whether the time has come. None stands for never."""
    return moment is not None and moment <= time.time()


def clean_key(key: str, where: str) -> str:
    """The key without what pasting adds to it. An error names `where` and never the key."""
    key = key.strip(" \t\r\n\xa0\u200b\ufeff").strip("\"'").removeprefix("Bearer ").strip()
    if not key:
        raise SetupError(f"{where} is empty; paste the whole key")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise SetupError(f"{where} holds a space or a character that no key has; copy the key again, and nothing else")
    return key


def aws_keys_in_environment() -> AwsKeys | None:
    """The keys in AWS's usual variables, if they are set."""
    key_id = os.environ.get("AWS_ACCESS_KEY_ID", "").strip()
    secret = os.environ.get("AWS_SECRET_ACCESS_KEY", "").strip()
    if not (key_id and secret):
        return None
    return AwsKeys(key_id, secret, os.environ.get("AWS_SESSION_TOKEN", "").strip() or None)


def secrets_of(key: Key | Grant | None) -> list[str]:
    """The texts in it that must be hidden."""
    if isinstance(key, AwsKeys):
        texts = [key.secret, key.session_token]
    elif isinstance(key, Grant):
        texts = [key.key, key.refresh_token]
    else:
        texts = [key]
    return [text for text in texts if text]
