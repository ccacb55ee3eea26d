"""A strict fake sign-in server on loopback: ChatGPT's, OpenRouter's, and a plain OAuth one for the example.

Codes and refresh tokens work once. Whatever a real server would refuse is listed in `rejected`.
"""

import base64
import hashlib
import json
import secrets
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from support.servers import fail

PLAN_SCOPE = "chatgpt.tokens.use.direct"
SCOPES = f"openid profile email offline_access resource.invoke {PLAN_SCOPE}"
RESOURCE = "https://api.openai.com/v1"
NOT_FOR_A_PLAN = {"max_output_tokens", "temperature", "top_p", "metadata", "user", "truncation", "previous_response_id"}


class _Refusal(Exception):
    pass


def _need(condition, code):
    if not condition:
        raise _Refusal(code)


@cache
def _signing_key():
    return rsa.generate_private_key(65537, 2048)


class SignInServer:
    def __init__(self):
        self.rejected = []
        self.authorizations = []  # the query of each visit to a sign-in page
        self.refreshes = 0
        self.revoked = []
        self.issued = []  # every secret that was handed out
        self.access_tokens = set()  # those that are good now
        self.refresh_tokens = {}  # the same, with their client
        self.scopes = SCOPES  # what the user allows
        self.denies = False  # the user says no
        self.claims = {}  # changes to the ID token
        self.is_down = False
        self.spent = threading.Event()  # a refresh token was spent; the answer waits for `answers`
        self.answers = threading.Event()
        self.answers.set()
        self._clients = set()
        self._codes = {}
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.fake = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answers.set()
        self._http.shutdown()
        self._http.server_close()

    def approve(self, link):
        """Be the user at the sign-in page. Returns the address that the browser is sent to."""
        assert link.startswith(f"{self.url}/")
        page = httpx.get(link, trust_env=False, verify=False)
        assert page.status_code == 302, page.text
        return page.headers["location"]

    def guard(self, turn):
        """A turn for a FakeServer that is given only for a good token, and only to a request that a plan may send."""

        def answer(request):
            if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.access_tokens:
                return fail(401, "the token has expired", code="token_expired")
            body = request.json
            if request.api == "openai-responses" and (NOT_FOR_A_PLAN & set(body) or body["store"] is not False):
                return fail(400, "unsupported parameter")
            return turn

        return answer

    def tokens(self, client_id):
        access = self._secret("access")
        refresh = self._secret("refresh")
        self.access_tokens.add(access)
        self.refresh_tokens[refresh] = client_id
        return {"access_token": access, "refresh_token": refresh, "expires_in": 3600, "scope": self.scopes}

    def _secret(self, kind):
        self.issued.append(f"{kind}-0{secrets.token_hex(12)}")
        return self.issued[-1]

    def _redirect(self, query, back, **parameters):
        self.authorizations.append(query)
        _need(query["code_challenge_method"] == "S256", "invalid_request")
        _need(urlsplit(back).hostname == "127.0.0.1", "invalid_redirect_uri")
        if self.denies:
            return f"{back}?{urlencode(parameters | {'error': 'access_denied'})}"
        code = self._secret("code")
        self._codes[code] = query | parameters
        return f"{back}?{urlencode(parameters | {'code': code})}"

    def _redeem(self, fields):
        query = self._codes.pop(fields["code"], None)
        _need(query, "invalid_grant")
        digest = hashlib.sha256(fields["code_verifier"].encode()).digest()
        _need(base64.urlsafe_b64encode(digest).decode().rstrip("=") == query["code_challenge"], "invalid_grant")
        return query

    def _authorize(self, query):
        _need(query["response_type"] == "code", "unsupported_response_type")
        return self._redirect(query, query["redirect_uri"], state=query["state"])

    def _authorize_chatgpt(self, query):
        client_id = query["client_id"]
        is_new = client_id == "dynamic_agent_client"
        _need(is_new or client_id in self._clients, "invalid_client")
        _need(query.get("agent_name_hint") == ("Lull" if is_new else None), "invalid_request")
        _need(uuid.UUID(query["ext_agent_host_id"]).urn == query["ext_agent_host_id"], "invalid_request")
        _need(
            (query["response_type"], query["scope"], query["resource"]) == ("code", SCOPES, RESOURCE), "invalid_scope"
        )
        if is_new:
            client_id = f"client-{len(self._clients)}"
            self._clients.add(client_id)
        return self._redirect(query, query["redirect_uri"], state=query["state"], client_id=client_id)

    def _token(self, form):
        if form["grant_type"] == "refresh_token":
            _need(self.refresh_tokens.pop(form["refresh_token"], None) == form["client_id"], "refresh_token_reused")
            self.refreshes += 1
            self.spent.set()
            self.answers.wait()
            return self.tokens(form["client_id"])
        _need(form["grant_type"] == "authorization_code", "unsupported_grant_type")
        query = self._redeem(form)
        _need((form["client_id"], form["redirect_uri"]) == (query["client_id"], query["redirect_uri"]), "invalid_grant")
        claims = {"iss": self.url, "aud": form["client_id"], "nonce": query.get("nonce"), "exp": time.time() + 3600}
        id_token = jwt.encode(claims | self.claims, _signing_key(), "RS256", {"kid": "one"})
        return self.tokens(form["client_id"]) | {"id_token": id_token, "token_type": "Bearer"}

    def _answer(self, method, path, fields):
        match method, path:
            case "GET", "/.well-known/openid-configuration":
                return {"issuer": self.url, "jwks_uri": f"{self.url}/keys", "revocation_endpoint": f"{self.url}/revoke"}
            case "GET", "/keys":
                key = jwt.algorithms.RSAAlgorithm.to_jwk(_signing_key().public_key(), as_dict=True)
                return {"keys": [key | {"kid": "one"}]}
            case "GET", "/api/accounts/authorize":
                return self._authorize_chatgpt(fields)
            case "GET", "/authorize":
                return self._authorize(fields)
            case "GET", "/auth":
                return self._redirect(fields, fields["callback_url"])
            case "form", "/api/accounts/oauth/token":
                _need(fields["resource"] == RESOURCE, "invalid_target")
                return self._token(fields)
            case "form", "/token":
                return self._token(fields)
            case "form", "/revoke":
                _need(fields["token_type_hint"] == "refresh_token", "unsupported_token_type")
                _need(self.refresh_tokens.pop(fields["token"], None) == fields["client_id"], "invalid_request")
                self.revoked.append(fields["token"])
                return {}
            case "json", "/api/v1/auth/keys":
                self._redeem(fields)
                key = self._secret("sk-or")
                self.access_tokens.add(key)
                return {"key": key}
        raise _Refusal("not_found")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._serve("GET", dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.headers["content-type"] == "application/json":
            self._serve("json", json.loads(body))
        else:
            self._serve("form", dict(parse_qsl(body)))

    def _serve(self, method, fields):
        fake = self.server.fake
        status = 200
        try:
            if fake.is_down:
                status = 503
                answer = {"error": "temporarily_unavailable"}
            else:
                answer = fake._answer(method, urlsplit(self.path).path, fields)
        except (_Refusal, KeyError, ValueError) as refusal:
            fake.rejected.append(str(refusal))
            status = 400
            answer = {"error": str(refusal)}
        with suppress(OSError):
            if isinstance(answer, str):
                self.send_response(302)
                self.send_header("location", answer)
                self.end_headers()
            else:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())
