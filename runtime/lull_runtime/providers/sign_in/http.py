"""Requests to a sign-in server, through the same proxies and certificates as requests to a model."""

import json as jsonlib
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode, urlsplit

from lull_runtime.errors import LullError
from lull_runtime.messages import Json
from lull_runtime.providers.model_server import SHORTEST_SECRET, without_query
from lull_runtime.system.safe_text import one_line

REQUEST_SECONDS = 30
_MESSAGE_CHARS = 300
_SECRET_FIELDS = ("code", "code_verifier", "refresh_token", "token", "client_secret")


class SignInError(LullError):
    """A sign-in server said no. `code` is its name for the reason, such as `invalid_grant`, and `status` is HTTP's."""

    def __init__(self, message: str, code: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class SignInHttp:
    """Sends one request and returns the JSON object that answers it.

    A refusal raises SignInError, and a failure of the network ProviderError.
    """

    async def get(self, url: str, *, headers: Mapping[str, str] | None = None) -> Json:
        """GET the URL."""
        return await self._exchange(url, headers or {}, None, {})

    async def post(self, url: str, *, form: Mapping[str, str] | None = None, json: Json | None = None) -> Json:
        """POST a form, or else JSON."""
        if form is not None:
            kind = "application/x-www-form-urlencoded"
            return await self._exchange(url, {"content-type": kind}, urlencode(form).encode(), form)
        body = jsonlib.dumps(json).encode()
        return await self._exchange(url, {"content-type": "application/json"}, body, json or {})

    async def _exchange(
        self, url: str, headers: Mapping[str, str], body: bytes | None, fields: Mapping[str, object]
    ) -> Json:
        from lull_runtime.providers.transport import Transport

        transport = Transport()
        try:
            status, data = await transport.exchange(
                url, {"accept": "application/json", **headers}, body, REQUEST_SECONDS
            )
        finally:
            await transport.aclose()
        try:
            answer = jsonlib.loads(data.strip() or b"{}")
        except (ValueError, RecursionError):
            answer = None
        if status not in range(200, 300):
            raise _refusal(url, status, answer if isinstance(answer, dict) else {}, fields)
        if not isinstance(answer, dict):
            raise SignInError(f"{without_query(url)} did not answer with a JSON object")
        return answer


def query_of(url: str) -> dict[str, str]:
    """The parameters of a URL's query."""
    return dict(parse_qsl(urlsplit(url).query))


def _refusal(url: str, status: int, answer: Json, sent: Mapping[str, object]) -> SignInError:
    """OAuth puts a code in "error" and a description beside it. Other servers nest both in "error"."""
    error = answer.get("error")
    if isinstance(error, dict):
        code = str(error.get("code") or "")
        reason = str(error.get("message") or code)
    else:
        code = str(error or "")
        reason = str(answer.get("error_description") or code)
    for name in _SECRET_FIELDS:
        secret = str(sent.get(name, ""))
        if len(secret) >= SHORTEST_SECRET:
            reason = reason.replace(secret, "[key]")
    reason = one_line(reason, _MESSAGE_CHARS) or "no reason given"
    return SignInError(f"{without_query(url)} answered: {reason} (HTTP {status})", code, status)
