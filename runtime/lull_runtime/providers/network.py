"""What the environment says of the network: which proxy to use, and which certificate authorities to trust."""

import os
import ssl
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network

import httpx

from lull_runtime.models import ProviderError
from lull_runtime.providers.model_server import is_loopback

_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def named_authorities() -> dict[str, str]:
    """The variables that name further certificate authorities, with their paths."""
    return {name: os.environ[name] for name in _CA_VARIABLES if os.environ.get(name)}


def certificates() -> ssl.SSLContext:
    """The system's authorities (else certifi's), and those that the usual variables name. Blocks the first time."""
    return _load_certificates(tuple(named_authorities().items()))


def certificate_advice(cause: str) -> str:
    """What the user can do about a certificate that was refused for this cause."""
    if "mismatch" in cause:
        return "it is for another name, so check the URL"
    if "expired" in cause or "not yet valid" in cause:
        return "check this computer's clock, or have the certificate renewed"
    named = named_authorities()
    if named:
        return f"no authority in {' or '.join(named)} vouches for it; add the one that issued it, and any in between"
    return "to trust a private authority, set SSL_CERT_FILE"


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """The proxy that a request to this URL goes through, if any. Raises ProviderError."""
    if is_loopback(url.host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or proxy_bypass(url.netloc.decode()) or _is_in_ranges(url.host, proxies.get("no", "")):
        return None
    if "://" not in address:
        address = f"http://{address}"
    try:
        return httpx.Proxy(address, ssl_context=certificates() if address.startswith("https://") else None)
    except (ValueError, httpx.InvalidURL):
        raise ProviderError("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not like http://host:port") from None


def _is_in_ranges(host: str, no_proxy: str) -> bool:
    """Whether the host is an address in a range such as 10.0.0.0/8. The standard library compares only names."""
    for entry in no_proxy.replace(",", " ").split():
        with suppress(ValueError):  # one of the two is a name
            if ip_address(host) in ip_network(entry.replace("[", "").replace("]", ""), strict=False):
                return True
    return False


@cache
def _load_certificates(extra: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python 3.13 turns this on. It refuses many a company's authority, for lacking an extension such as key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not context.cert_store_stats()["x509_ca"]:
        import certifi

        context.load_verify_locations(certifi.where())
    for name, path in extra:
        try:
            if name == "SSL_CERT_DIR":
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError as error:
            raise ProviderError(f"{name}: could not load {path} ({error.strerror}); fix or unset it") from None
    return context
