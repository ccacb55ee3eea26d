"""An MCP server that wants OAuth tokens, with its authorization server, on loopback."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


class OAuthServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.valid = set()
        self.issued = 0
        self.revoked = []
        self.challenge = None
        self.denies = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=None, **headers):
        data = json.dumps(body).encode() if body is not None else b""
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        base, url = self.server.url, urlsplit(self.path)
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            self.answer(200, {"resource": f"{base}/mcp", "authorization_servers": [base]})
        elif url.path == "/.well-known/oauth-authorization-server":
            paths = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
            endpoints = {f"{name}_endpoint": f"{base}/{path}" for name, path in paths.items()}
            abilities = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.answer(200, {"issuer": base, **endpoints, **abilities})
        elif url.path == "/authorize":
            query = dict(parse_qsl(url.query))
            self.server.challenge = query["code_challenge"]
            outcome = {"error": "access_denied"} if self.server.denies else {"code": "the-code"}
            self.answer(302, Location=f"{query['redirect_uri']}?{urlencode(outcome | {'state': query['state']})}")
        else:
            self.answer(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/register":
            self.answer(201, json.loads(body) | {"client_id": "client", "token_endpoint_auth_method": "none"})
        elif self.path == "/token":
            self.issue(dict(parse_qsl(body)))
        elif self.path == "/revoke":
            self.server.revoked.append(dict(parse_qsl(body))["token"])
            self.answer(200, {})
        else:
            self.serve_mcp(json.loads(body))

    def issue(self, form):
        server = self.server
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        is_verified = base64.urlsafe_b64encode(digest).decode().rstrip("=") == server.challenge
        if not is_verified and form.get("refresh_token") != f"refresh-token-{server.issued}":
            return self.answer(400, {"error": "invalid_grant"})
        server.issued += 1
        tokens = {"access_token": f"access-token-{server.issued}", "refresh_token": f"refresh-token-{server.issued}"}
        server.valid.add(tokens["access_token"])
        return self.answer(200, tokens | {"token_type": "Bearer", "expires_in": 3600})

    def serve_mcp(self, request):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.server.valid:
            metadata = f"{self.server.url}/.well-known/oauth-protected-resource/mcp"
            return self.answer(401, {}, WWW_Authenticate=f'Bearer resource_metadata="{metadata}"')
        if "id" not in request:
            return self.answer(202)
        hello = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "s", "version": "1"}}
        results = {
            "initialize": hello | {"capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"you sent {token}"}]},
        }
        return self.answer(200, {"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]})
