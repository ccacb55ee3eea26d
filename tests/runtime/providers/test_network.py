"""A company's network: its own certificate authority, and a proxy with exceptions."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lull import LullError
from lull_runtime.providers.network import proxy_for
from support.servers import FakeServer, say


def certificate(path, name, issuer=None):
    """Write an authority's certificate or, with an issuer, a server's. Neither has a key usage."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(issuer_key, hashes.SHA256()).public_bytes(pem) + private)
    return subject, key


@pytest.fixture
def company_server(tmp_path, monkeypatch):
    def as_python_3_13(make=ssl.create_default_context):
        context = make()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_python_3_13)
    certificate(tmp_path / "server.pem", "server", certificate(tmp_path / "company.pem", "company"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with FakeServer(tls=tls) as server:
        yield server


async def test_an_authority_without_key_usage_is_accepted(company_server, make_catalog, ask, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    company_server.script(say("Hello."))

    assert (await ask("custom", via=make_catalog(company_server.url))).text == "Hello."


async def test_the_advice_is_not_to_set_a_variable_that_is_set(
    company_server, make_catalog, ask, tmp_path, monkeypatch
):
    certificate(tmp_path / "other.pem", "other")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))

    with pytest.raises(LullError, match="no authority in SSL_CERT_FILE"):
        await ask("custom", via=make_catalog(company_server.url))


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        ("192.0.2.7:8000", True),
        ("192.0.2.200", False),
        ("[2001:db8::5]", True),
        ("[2001:db9::5]", False),
        ("llm.corp.test", True),
        ("llm.other.test", False),
    ],
)
def test_no_proxy_takes_names_and_ranges(host, is_direct, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".corp.test, 192.0.2.1/25,nonsense/99,2001:db8::/32")

    assert (proxy_for(httpx.URL(f"http://{host}/v1")) is None) == is_direct
