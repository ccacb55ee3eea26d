"""Signs a request with AWS keys (Signature Version 4)."""

import hashlib
import hmac
from datetime import datetime
from urllib.parse import parse_qsl, quote, urlsplit

from lull_runtime.config.keys import AwsKeys


def signature_headers(
    keys: AwsKeys, service: str, region: str, method: str, url: str, body: bytes, now: datetime
) -> dict[str, str]:
    """The headers that authenticate this one request. `now` is in UTC."""
    parts = urlsplit(url)
    moment = now.strftime("%Y%m%dT%H%M%SZ")
    headers = {"host": parts.netloc, "x-amz-date": moment}
    if keys.session_token:
        headers["x-amz-security-token"] = keys.session_token
    names = sorted(headers)
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    query = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in pairs)
    canonical_request = [
        method,
        quote(parts.path or "/"),
        "&".join(f"{name}={value}" for name, value in query),
        "".join(f"{name}:{headers[name]}\n" for name in names),
        ";".join(names),
        hashlib.sha256(body).hexdigest(),
    ]
    scope = [moment[:8], region, service, "aws4_request"]
    request_hash = hashlib.sha256("\n".join(canonical_request).encode()).hexdigest()
    text_to_sign = "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), request_hash])

    signing_key = f"AWS4{keys.secret}".encode()
    for step in scope:
        signing_key = hmac.digest(signing_key, step.encode(), "sha256")
    signature = hmac.digest(signing_key, text_to_sign.encode(), "sha256").hex()
    credential = "/".join([keys.id, *scope])
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={';'.join(names)}, Signature={signature}"
    )
    return headers
