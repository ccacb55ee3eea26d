"""The address, key and headers of the server that a provider's requests go to."""

import re
from collections.abc import Mapping
from dataclasses import field, replace
from datetime import UTC, datetime
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit, urlunsplit

from lull_runtime.config.keys import AwsKeys, Key, secrets_of
from lull_runtime.errors import SetupError
from lull_runtime.immutable import immutable
from lull_runtime.models import Api, ProviderError
from lull_runtime.providers.request_rules import RequestRules
from lull_runtime.system.safe_text import one_line

SHORTEST_SECRET = 8  # shorter ones are stand-ins such as "none", and hiding them would garble ordinary text
_MESSAGE_CHARS = 600
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


class AwsScope(NamedTuple):
    """What a signature with AWS keys is valid for."""

    service: str
    region: str


class ChangingKey(Protocol):
    """A key that has to be fetched and can expire: the token of a sign-in, or what a command prints."""

    async def fetch(self, refused: Key | None) -> Key:
        """Return the key to use now. `refused` is one that the server has just turned down. Raises ProviderError."""


@immutable
class ModelServer:
    """Everything that is needed to address and authenticate a request to one provider."""

    name: str  # the provider's; a preset's name also selects its dialect
    api: Api
    base_url: str
    key: Key | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    official: bool = False  # a hosted preset at its own address
    key_hint: str = "check the key"  # the advice to give if the server refuses the key
    rules: RequestRules = field(default_factory=RequestRules)
    lists_models: bool = True  # False: it has no list of models to ask for
    changing_key: ChangingKey | None = field(default=None, repr=False, compare=False)
    key_header: str | None = None  # in place of the format's own; "authorization" sends a bearer token
    aws_scope: AwsScope | None = None

    async def authorized(self) -> "ModelServer":
        """Return this server with a key that is good now. Raises ProviderError."""
        if self.changing_key is None:
            return self
        return replace(self, key=await self.changing_key.fetch(None))

    async def reauthorized(self) -> "ModelServer | None":
        """After a 401, return this server with a new key, or None if there is no other to try."""
        if self.changing_key is None:
            return None
        key = await self.changing_key.fetch(self.key)
        if key == self.key:
            return None
        return replace(self, key=key)

    @property
    def address(self) -> str:
        """The base URL as it may be shown to the user."""
        return without_query(self.base_url)

    def url(self, path: str) -> str:
        """The URL of `path`, which may have a query. The base URL's own query is kept."""
        base, _, query = self.base_url.partition("?")
        if not query:
            return base + path
        separator = "&" if "?" in path else "?"
        return base + path + separator + query

    def with_credentials(self, headers: Mapping[str, str], url: str, body: bytes | None) -> dict[str, str]:
        """Return the `headers` of a POST of `body`, or a GET, with the key and the headers from the settings."""
        result = {name.lower(): value for name, value in headers.items()}
        if self.api == "anthropic":
            result.setdefault("anthropic-version", "2026-10-21" if self.official else "2023-06-01")
        if isinstance(self.key, AwsKeys):
            result.update(self._signature(self.key, url, body))
        elif self.key:
            header = self.key_header or _KEY_HEADERS.get(self.api, "authorization")
            result[header] = f"Bearer {self.key}" if header == "authorization" else self.key
        for name, value in self.headers.items():
            result[name.lower()] = value.strip()
        return result

    def quote(self, text: str) -> str:
        """Turn what the server said into one short line that holds no key."""
        query = self.base_url.partition("?")[2]
        for secret in (*secrets_of(self.key), *header_secrets(self.headers), query):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "[key]")
        return one_line(text, _MESSAGE_CHARS)

    def _signature(self, keys: AwsKeys, url: str, body: bytes | None) -> dict[str, str]:
        from lull_runtime.providers.aws_signature import signature_headers

        if self.aws_scope is None:
            raise ProviderError("AWS keys sign for one region, and none is set; set AWS_REGION", "auth")
        method = "GET" if body is None else "POST"
        return signature_headers(keys, *self.aws_scope, method, url, body or b"", datetime.now(UTC))


def without_query(url: str) -> str:
    """Cut off a URL's query, which can hold a key."""
    return url.partition("?")[0]


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    """The values of the headers whose names suggest a secret, less a scheme such as "Bearer"."""
    secrets = []
    for name, value in headers.items():
        if re.search("auth|key|token|secret|cookie", name, re.IGNORECASE):
            secrets.append(value.strip().rpartition(" ")[2])
    return secrets


def checked_url(text: str, api: Api, where: str) -> str:
    """Return the base URL with its version, whether the user gave the host alone or a whole request URL.

    `where` names the flag or setting, for the SetupError that a bad URL raises.
    """
    parts = urlsplit(plain_url(text, where))
    path = re.sub(r"/(chat/completions|responses|messages|models)$", "", parts.path.rstrip("/"))
    lacks_version = api in ("anthropic", "gemini") and not re.search(r"/v\d\w*$", path)
    if not path or lacks_version:
        path += "/v1beta" if api == "gemini" else "/v1"
    return urlunsplit((parts.scheme, parts.netloc, path, parts.query, ""))


def plain_url(text: str, where: str) -> str:
    """Return the URL without the spaces around it. Raises SetupError, which names `where`, if it is none."""
    text = text.strip()
    after_scheme = without_query(text).split("//", 1)[-1]
    authority = after_scheme.partition("/")[0]
    if "@" in authority:
        raise SetupError(f"{where}: the URL holds a user name or password; put it in the provider's headers setting")
    if not _is_http_url(text):
        raise SetupError(f"{where}: {without_query(text)!r} is not a URL; write it like http://localhost:8080/v1")
    return text


def is_loopback(host: str) -> bool:
    """Whether the host name or address means this machine."""
    if host in ("localhost", "::1", "0.0.0.0"):
        return True
    return bool(re.fullmatch(r"127(\.\d+){3}|.+\.localhost", host))


def _is_http_url(text: str) -> bool:
    if not text.isprintable() or " " in text:
        return False
    try:
        parts = urlsplit(text)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            return False
        return bool(parts.hostname.encode("idna"))
    except ValueError:
        return False
