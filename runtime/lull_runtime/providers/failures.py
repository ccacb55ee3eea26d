"""Turns what a server says about a failure into a ProviderError of the right kind."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from lull_runtime.messages import Json
from lull_runtime.models import ProviderError

_Kind = Literal["transient", "overflow", "auth", "quota", "invalid"]

_SPENT = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_error",
    "billing_hard_limit_reached",
}
_BAD_KEY = {"authentication_error", "permission_error", "invalid_api_key", "API_KEY_INVALID", "UNAUTHENTICATED"}
_TOO_LONG = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
_RATE_LIMITED = {"rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"}
_WRONG = r"^invalid_|not_found|policy|image|mismatch"  # in the code of an error that has no status
_OVERFLOW = (
    r"prompt (is )?too long|exceed context limit|exceeds the (available )?context (window|size)"
    r"|input token count.{0,40}exceeds the maximum|greater than the context length|maximum context length"
    r"|reduce the length of the messages"
)
_WINDOW = (
    r"maximum context length is (\d{3,9})|> (\d{3,9}) maximum|tokens allowed \(?(\d{3,9})"
    r"|with (\d{3,9}) maximum context length|context length of only (\d{3,9})"
)


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    text = body.decode(errors="replace")
    if 300 <= status < 400:
        target = headers.get("location", "another address").partition("?")[0]
        return ProviderError(f"the server redirects to {target}, which Lull never follows; use that as the base URL")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = re.sub(r"<[^<>]*>", " ", text) if text.lstrip().startswith("<") else text
    return classify(document, status, headers)


def classify(document: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ProviderError:
    """`document` is an error body, or with no `status` an error event. Status and codes count before wording."""
    if isinstance(document, list) and document:
        document = document[0]
    error = document.get("error") or document if isinstance(document, dict) else document
    error = error if isinstance(error, dict) else {"message": error}
    words = _words(error)
    shown = f"{words} (HTTP {status})" if status else words
    if status is None and isinstance(code := error.get("code"), int) and 400 <= code < 600:
        status = code
    details = _objects(error.get("details"))
    found = [error.get(name) for name in ("type", "code", "status")]
    found += [detail.get(name) for detail in details for name in ("error_code", "reason")]
    quotas = [str(entry.get("quotaId")) for detail in details for entry in _objects(detail.get("violations"))]
    codes = {code for code in found if isinstance(code, str)}
    wait = _wait(headers or {}, details)
    kind = "quota" if any("PerDay" in quota for quota in quotas) else _kind(status, codes, words, wait)
    advice = (headers or {}).get("x-should-retry")
    if (kind, advice) == ("transient", "false"):
        kind = "invalid"
    elif (kind, advice) == ("invalid", "true"):
        kind = "transient"
    window = _window(error, words) if kind == "overflow" else None
    return ProviderError(shown, kind, retry_after=wait if kind == "transient" else None, context_window=window)


def _kind(status: int | None, codes: set[str], words: str, wait: float | None) -> _Kind:
    if codes & _SPENT or (
        status == 400 and re.search("credit balance is too low|specified.{0,20} usage limits", words)
    ):
        return "quota"
    if status == 402:
        return "quota" if wait is None else "transient"
    if status in (401, 403) or codes & _BAD_KEY:
        return "auth"
    if status == 413 or (status == 429 and words.startswith("Request too large")):
        return "overflow"
    if status == 429 or codes & _RATE_LIMITED:
        return "transient"
    if codes & _TOO_LONG or re.search(_OVERFLOW, words, re.I):
        return "overflow"
    if "tool_use_failed" in codes:  # the model wrote a bad call, and may do better next time
        return "transient"
    if status is None:
        return "invalid" if any(re.search(_WRONG, code, re.I) for code in codes) else "transient"
    return "transient" if status in (408, 409) or status >= 500 else "invalid"


def _objects(value: object) -> list[Json]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _words(error: Json) -> str:
    said = next((error[name] for name in ("message", "detail", "code", "type") if error.get(name)), "")
    upstream = [entry["raw"] for entry in _objects(error.get("metadata")) if entry.get("raw")]
    try:
        return ": ".join(map(str, [said, *upstream])).strip() or "the server gave no reason"
    except RecursionError:
        return "the server's reason could not be read"


def _window(error: Json, words: str) -> int | None:
    if isinstance(window := error.get("n_ctx"), int) and window > 0:
        return window
    match = re.search(_WINDOW, words)
    return int(match[match.lastindex or 0]) if match else None


def _wait(headers: Mapping[str, str], details: list[Json]) -> float | None:
    offers = [(headers.get("retry-after-ms"), 0.001), (headers.get("retry-after"), 1)]
    for text, unit in offers + [(detail.get("retryDelay"), 1) for detail in details]:
        if not isinstance(text, str):
            continue
        with suppress(ValueError):
            if math.isfinite(seconds := float(text.removesuffix("s")) * unit):
                return max(seconds, 0)
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(text):
                return max(mktime_tz(date) - time.time(), 0)
    return None
