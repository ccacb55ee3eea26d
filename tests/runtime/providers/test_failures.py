import asyncio
import shutil
import ssl
import subprocess

import pytest

from lull_runtime.config.settings import TimeoutSettings
from lull_runtime.models import ProviderError
from support.servers import APIS, FakeServer, Turn, fail, say


@pytest.mark.parametrize(
    ("turn", "kind", "wait", "window"),
    [
        (fail(429, "too many tokens: maximum context length", headers={"retry-after": "7"}), "transient", 7, None),
        (fail(529, headers={"retry-after-ms": "250"}), "transient", 0.25, None),
        (fail(503, headers={"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), "transient", 0, None),
        (fail(500, headers={"x-should-retry": "false"}), "invalid", None, None),
        (fail(400, "bad field (request 503)"), "invalid", None, None),
        (fail(429, code="insufficient_quota"), "quota", None, None),
        (fail(429, details={"error_code": "enforced_spend_limit_reached"}), "quota", None, None),
        (fail(429, "quota and billing", details=[{"retryDelay": "36s"}]), "transient", 36, None),
        (fail(429, details=[{"violations": [{"quotaId": "RequestsPerDay"}]}]), "quota", None, None),
        (fail(402), "quota", None, None),
        (fail(200, code="image_content_policy_violation"), "invalid", None, None),
        (fail(400, details=[{"reason": "API_KEY_INVALID"}]), "auth", None, None),
        (fail(400, "prompt is too long: 210000 tokens > 200000 maximum"), "overflow", None, 200_000),
        (fail(400, type="exceed_context_size_error", n_ctx=8192), "overflow", None, 8192),
        (fail(200, "no such model", type="invalid_request_error"), "invalid", None, None),
    ],
)
async def test_a_failure_is_classified_and_told_in_the_providers_words(turn, kind, wait, window, server, ask):
    server.script(turn)
    with pytest.raises(ProviderError) as caught:
        await ask("openai-chat")
    assert (caught.value.kind, caught.value.retry_after, caught.value.context_window) == (kind, wait, window)
    assert turn.body["error"]["message"] in str(caught.value)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("fault", ["cut", "end", "error", "stall", "silence"])
async def test_half_a_reply_is_a_transient_failure(api, fault, server, catalog, make_catalog, ask):
    if fault in ("stall", "silence"):
        timeouts = TimeoutSettings(headers=0.1, idle=0.05)
        catalog = make_catalog(providers=catalog.settings.providers, timeouts=timeouts)
    server.script(say("one two three four five", fault=fault))
    with pytest.raises(ProviderError) as caught:
        await ask(api, via=catalog)
    assert caught.value.kind == "transient"


async def test_cancelling_a_stalled_request_leaves_no_task(server, ask):
    server.script(say("one two three", fault="stall"), say("again"))
    before = asyncio.all_tasks()
    task = asyncio.create_task(ask("anthropic"))
    await asyncio.to_thread(server.stalled.wait, 30)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert asyncio.all_tasks() == before
    assert (await ask("anthropic")).text == "again"


async def test_a_key_follows_no_redirect_and_shows_in_no_error(server, catalog, ask):
    catalog.credentials.set("groq", "gsk-very-secret")
    server.script(fail(307, headers={"location": f"{server.url}/moved"}), fail(401, "bad\nkey gsk-very-secret"))
    with pytest.raises(ProviderError, match="redirects"):
        await ask("groq")
    with pytest.raises(ProviderError, match=r"bad key \[key\].*/login"):
        await ask("groq")
    assert not server.lookups


async def test_a_web_page_is_not_retried(server, ask):
    server.script(Turn(body=b"<html>Welcome</html>"))
    with pytest.raises(ProviderError, match="not an event stream") as caught:
        await ask("anthropic")
    assert caught.value.kind == "invalid"


async def test_the_proxy_variable_is_used_except_for_loopback(server, make_catalog, ask, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    server.default = say("ok")
    await ask("custom/m", via=make_catalog("http://model.invalid/v1", None, 8000))
    await ask("openai-chat")
    assert [r.path for r in server.requests] == ["http://model.invalid/v1/chat/completions", "/v1/chat/completions"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_a_private_authority_is_trusted_only_once_a_variable_names_it(make_catalog, ask, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FakeServer(tls=tls) as server:
        server.script(say("ok"))
        with pytest.raises(ProviderError, match="SSL_CERT_FILE"):
            await ask("custom/m", via=make_catalog(server.url, None, 8000))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (await ask("custom/m", via=make_catalog(server.url, None, 8000))).text == "ok"
