"""Says why a request to a server failed, and what the user can do about it."""

from http import HTTPStatus

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from lull import format_duration

from .config import ServerConfig
from .oauth import describe_oauth_error

_SDK_DEFAULT_MESSAGE = "Server returned an error response"  # it adds nothing to the status


def describe_failure(error: BaseException, config: ServerConfig, http_status: int) -> str:
    """The cause, with secrets still in it. `http_status` is that of the latest response."""
    if isinstance(error, AuthorizationRequiredError):
        return _describe_missing_login(error, config)
    if isinstance(error, OAuthError):
        return describe_oauth_error(error)
    if isinstance(error, TimeoutError | httpx2.TimeoutException):
        limit = format_duration(config.timeout)
        return f'it did not answer within {limit}; "timeout" in its configuration sets that'
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return f"its reply breaks the protocol: {place}: {first['msg']}"
    if isinstance(error, MCPError | httpx2.HTTPStatusError) and http_status >= 400:
        return _describe_http_error(http_status, error) + _http_hint(http_status, config)
    if isinstance(error, httpx2.ConnectError):
        return f"could not connect: {error}"
    if isinstance(error, MCPError):
        return error.message
    return str(error) or type(error).__name__


def _describe_missing_login(error: AuthorizationRequiredError, config: ServerConfig) -> str:
    if error.reason == "insufficient_scope":
        return f"it needs more permissions; run /mcp login {config.name}"
    if config.headers:
        return f'HTTP 401 Unauthorized; check its "headers", or run /mcp login {config.name}'
    return f"it needs a login (HTTP 401); run /mcp login {config.name}"


def _describe_http_error(status: int, error: BaseException) -> str:
    try:
        phrase = HTTPStatus(status).phrase
    except ValueError:
        phrase = ""
    text = f"HTTP {status} {phrase}"
    if isinstance(error, MCPError) and error.message not in (phrase, _SDK_DEFAULT_MESSAGE):
        text += f": {error.message}"
    return text


def _http_hint(status: int, config: ServerConfig) -> str:
    if status in (401, 403):
        return '; check its "headers"'
    # A server of the older transport refuses a POST to its stream's address with any of these.
    if status in (400, 404, 405) and config.transport == "http":
        return '; check its "url", or add "type": "sse" if it is an SSE server'
    if status in (404, 405):
        return '; check its "url"'
    return ""
