"""Classifies a server's error response: whether to retry, to compact, or to give up."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lull_runtime.messages import Json
from lull_runtime.models import ErrorKind, ProviderError
from lull_runtime.providers.model_server import without_query

_QUOTA_CODES = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_error",
    "billing_hard_limit_reached",
    "subscription_sharing_usage_limit_exceeded",
    "subscription_sharing_workplace_individual_usage_limit_exceeded",
}
_PASSING_CODES = {"subscription_sharing_usage_unavailable", "subscription_sharing_user_unavailable"}
_ADVICE_BY_CODE = {"subscription_sharing_usage_limit_exceeded": "see chatgpt.com/settings/usage"}
_AUTH_CODES = {"authentication_error", "permission_error", "invalid_api_key", "API_KEY_INVALID", "UNAUTHENTICATED"}
_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
_RATE_LIMIT_CODES = {"rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"}
_INVALID_CODE = r"^invalid_|not_found|policy|image|mismatch"  # for an error that has no status

_QUOTA_WORDING = r"credit balance is too low|specified.{0,20} usage limits"
_OVERFLOW_WORDINGS = (
    r"(prompt|input|conversation) (is )?too (long|large)",
    r"(exceed\w*|greater than|longer than|larger than|beyond|fit).{0,40}context.(window|size|length|limit)",
    r"context.?(window|size|length|limit).{0,30}(exceed|overflow|too (long|large|small))",
    r"input token count.{0,40}exceeds the maximum",
    r"maximum (allowed )?(context|prompt|input|model|sequence) (length|size|tokens)",
    r"exceed\w*.{0,20}(model|input|prompt)('s)? token limit",
    r"(prompt|input) (length|tokens?|token count).{0,40}(exceed|must be (less|<=))",
    r"range of input length",
    r"configured context size",
    r"too many (input|prompt) tokens",
    r"reduce the length of the (messages|prompt|input)",
)
# The one group of each is the size of the context window.
_WINDOW_WORDINGS = (
    r"maximum (?:context|prompt) length is (\d{3,9})",
    r"maximum allowed input length (?:of|is) (\d{3,9})",
    r"model's context length \((\d{3,9})",
    r"model token limit: (\d{3,9})",
    r"input length should be \[1, ?(\d{3,9})",
    r"configured context size is (\d{3,9})",
    r"> (\d{3,9}) maximum",
    r"tokens allowed \(?(\d{3,9})",
    r"with (\d{3,9}) maximum context length",
    r"context length of only (\d{3,9})",
)


class NoQuotaError(ProviderError):
    """The account's quota for this model is 0, as it is on a free tier that lacks the model."""


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """Make the error for an HTTP response that is no success."""
    if status in range(300, 400):
        target = without_query(headers.get("location", "another address"))
        return ProviderError(f"the server redirects to {target}, which Lull never follows; use that as the base URL")
    text = body.decode(errors="replace")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = text
        if text.lstrip().startswith("<"):  # the HTML page of a gateway
            document = re.sub(r"<[^<>]*>", " ", text)
    return classify(document, status, headers)


def from_event(data: str) -> ProviderError:
    """Make the error for the text of an error event, which need not be JSON."""
    try:
        return classify(json.loads(data))
    except (ValueError, RecursionError):
        return classify(data)


def classify(document: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ProviderError:
    """Make the error for a parsed error body or, with no `status`, a parsed error event."""
    error = _error_object(document)
    message = _message(error)
    classified = _classified(error, message, status, headers or {})
    classified._servers_words = message
    return classified


def _classified(error: dict[str, Any], message: str, status: int | None, headers: Mapping[str, str]) -> ProviderError:
    shown = f"{message} (HTTP {status})" if status else message
    code = error.get("code")
    if status is None and isinstance(code, int) and code in range(400, 600):
        status = code
    details = _objects(error.get("details"))
    retry_after = _retry_after(headers, details)

    codes = _codes(error, details)
    for known_code in codes & _ADVICE_BY_CODE.keys():
        shown += f"; {_ADVICE_BY_CODE[known_code]}"
    if status == 429 and _quota_is_zero(details, message):
        return NoQuotaError(shown, "quota", status=status)

    kind = _kind(status, codes, message, retry_after)
    if _daily_quota_is_spent(details):
        kind = "quota"
    should_retry = headers.get("x-should-retry")
    if kind == "transient" and should_retry == "false":
        kind = "invalid"
    elif kind == "invalid" and should_retry == "true":
        kind = "transient"

    if kind == "transient":
        return ProviderError(shown, kind, retry_after=retry_after, status=status)
    if kind == "overflow":
        return ProviderError(shown, kind, context_window=_context_window(error, message), status=status)
    return ProviderError(shown, kind, status=status)


def _kind(status: int | None, codes: set[str], message: str, retry_after: float | None) -> ErrorKind:
    """The status and the codes count before the wording."""
    if codes & _QUOTA_CODES:
        return "quota"
    if codes & _PASSING_CODES:
        return "transient"
    if status == 400 and re.search(_QUOTA_WORDING, message):
        return "quota"
    if status == 402:
        return "quota" if retry_after is None else "transient"
    if status in (401, 403) or codes & _AUTH_CODES:
        return "auth"
    if status == 413 or (status == 429 and message.startswith("Request too large")):
        return "overflow"
    if status == 429 or codes & _RATE_LIMIT_CODES:
        return "transient"
    if codes & _OVERFLOW_CODES or re.search("|".join(_OVERFLOW_WORDINGS), " ".join([message, *codes]), re.IGNORECASE):
        return "overflow"
    if "tool_use_failed" in codes:  # the model wrote a bad call, and may do better next time
        return "transient"
    if status is None:
        is_invalid = any(re.search(_INVALID_CODE, code, re.IGNORECASE) for code in codes)
        return "invalid" if is_invalid else "transient"
    if status in (408, 409) or status >= 500:
        return "transient"
    return "invalid"


def _error_object(document: Any) -> Json:
    """Servers wrap the error in a list, in an "error" field, in both or in neither, and some send bare text."""
    if isinstance(document, list) and document:
        document = document[0]
    if isinstance(document, dict) and document.get("error"):
        document = document["error"]
    if isinstance(document, dict):
        return document
    return {"message": document}


def _objects(value: object) -> list[Json]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _codes(error: Json, details: list[Json]) -> set[str]:
    found = [error.get("type"), error.get("code"), error.get("status")]
    for detail in details:
        found += [detail.get("error_code"), detail.get("reason")]
    return {code for code in found if isinstance(code, str)}


def _daily_quota_is_spent(details: list[Json]) -> bool:
    for detail in details:
        for violation in _objects(detail.get("violations")):
            if "PerDay" in str(violation.get("quotaId")):
                return True
    return False


def _quota_is_zero(details: list[Json], message: str) -> bool:
    violations = [violation for detail in details for violation in _objects(detail.get("violations"))]
    if any(str(violation.get("quotaValue")) == "0" for violation in violations):
        return True
    return re.search(r"limit: 0\b(?!\.\d)", message) is not None


def _message(error: Json) -> str:
    own = error.get("message") or error.get("detail") or error.get("code") or error.get("type") or ""
    upstream = [entry["raw"] for entry in _objects(error.get("metadata")) if entry.get("raw")]
    try:
        message = ": ".join(str(part) for part in [own, *upstream])
    except RecursionError:
        return "the server's reason could not be read"
    parameter = error.get("param")
    if isinstance(parameter, str) and parameter not in message:
        message += f" [{parameter}]"
    return message.strip() or "the server gave no reason"


def _context_window(error: Json, message: str) -> int | None:
    window = error.get("n_ctx")
    if isinstance(window, int) and window > 0:
        return window
    match = re.search("|".join(_WINDOW_WORDINGS), re.sub(r"(?<=\d),(?=\d{3})", "", message))
    if match and match.lastindex:
        return int(match[match.lastindex])
    return None


def _retry_after(headers: Mapping[str, str], details: list[Json]) -> float | None:
    """How many seconds the server asks us to wait, if it says."""
    delays = [_delay(headers.get("retry-after-ms"), unit=0.001), _delay(headers.get("retry-after"))]
    delays += [_delay(detail.get("retryDelay")) for detail in details]
    for delay in delays:
        if delay is not None:
            return max(delay, 0)
    return None


def _delay(text: object, unit: float = 1) -> float | None:
    """Read a number of `unit` seconds, or an HTTP date, as seconds from now."""
    if not isinstance(text, str):
        return None
    with suppress(ValueError):
        seconds = float(text.removesuffix("s")) * unit
        if math.isfinite(seconds):
            return seconds
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        date = parsedate_tz(text)
        if date:
            return mktime_tz(date) - time.time()
    return None
