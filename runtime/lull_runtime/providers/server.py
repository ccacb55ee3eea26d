"""Where a provider's requests go, and with which key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from lull_runtime.errors import SetupError
from lull_runtime.models import Api

SHORTEST_SECRET = 8  # shorter ones are stand-ins such as "none", and hiding them would garble ordinary text
_MESSAGE_CHARS = 600


@dataclass(frozen=True)
class Server:
    name: str  # the provider's; a preset's name also selects its dialect
    api: Api
    base_url: str
    key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    official: bool = False  # a hosted preset at its own address
    key_hint: str = "check the key"

    @property
    def address(self) -> str:
        """The base URL as it may be shown: a query can hold a key."""
        return self.base_url.partition("?")[0]

    def url(self, path: str) -> str:
        base, _, query = self.base_url.partition("?")
        return base + path + (("&" if "?" in path else "?") + query if query else "")

    def signed(self, headers: Mapping[str, str]) -> dict[str, str]:
        """`headers`, with the key and the headers from the settings."""
        added = {name.lower(): value for name, value in headers.items()}
        if self.api == "anthropic":
            added.setdefault("anthropic-version", "2026-10-21" if self.official else "2023-06-01")
        if self.key:
            name = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(self.api)
            added[name or "authorization"] = self.key if name else f"Bearer {self.key}"
        return added | {name.lower(): value.strip() for name, value in self.headers.items()}

    def quote(self, text: str) -> str:
        """What the server said, as one short line that holds no key."""
        for secret in (self.key or "", *header_secrets(self.headers), self.base_url.partition("?")[2]):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "[key]")
        text = "".join(filter(str.isprintable, " ".join(text[: _MESSAGE_CHARS * 10].split())))
        return text if len(text) <= _MESSAGE_CHARS else text[:_MESSAGE_CHARS] + "…"


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    sensitive = (value for name, value in headers.items() if re.search("auth|key|token|secret|cookie", name, re.I))
    return [value.strip().rpartition(" ")[2] for value in sensitive]


def checked_url(text: str, api: Api, where: str) -> str:
    """The base URL with its version, whether the user gave the host alone or a whole request URL."""
    text = text.strip()
    if "@" in text.partition("?")[0].split("//", 1)[-1].partition("/")[0]:
        raise SetupError(f"{where}: the URL holds a user name or password; put it in the provider's headers setting")
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        valid = valid and text.isprintable() and " " not in text and bool((parts.hostname or "").encode("idna"))
    except ValueError:
        valid = False
    if not valid:
        raise SetupError(f"{where}: {text.partition('?')[0]!r} is not a URL; write it like http://localhost:8080/v1")
    path = re.sub(r"/(chat/completions|responses|messages|models)$", "", parts.path.rstrip("/"))
    if not path or (api in ("anthropic", "gemini") and not re.search(r"/v\d\w*$", path)):
        path += "/v1beta" if api == "gemini" else "/v1"
    return parts._replace(path=path, fragment="").geturl()


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1", "0.0.0.0") or bool(re.fullmatch(r"127(\.\d+){3}|.+\.localhost", host))
