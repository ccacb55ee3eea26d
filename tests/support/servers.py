"""A strict fake model server on loopback that speaks all four formats and plays a script.

with FakeServer("anthropic") as server:
    server.script(call("read", path="notes.txt"), say("Done."))
    ...  # run Lull with server.flags
    assert server.requests[1].results == ["the notes"] and not server.rejected
"""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import servers_rules, servers_streams

APIS = ("openai-chat", "openai-responses", "anthropic", "gemini")
_ROUTES = {
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "/messages": "anthropic",
    ":streamRawPredict": "anthropic",
    ":streamGenerateContent": "gemini",
}


@dataclass
class Turn:
    """One scripted answer: a streamed reply, a fault in the middle of one, or a whole body."""

    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments as a dict or as raw text)
    thinking: str = ""
    usage: tuple = (100, 20, 0)  # the whole prompt, the output, and the cached part of the prompt
    truncated: bool = False  # stops at the output limit
    piece: int = 8  # characters in a delta
    delay: float = 0  # seconds between events
    # After half of the text: "stall" until server.release(), "cut" the connection, "end" cleanly, or send an "error".
    # "silence" sends not even the headers until server.release().
    fault: str | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: object = None  # bytes or JSON, sent in place of a generated stream


def say(text, **options):
    return Turn(text, **options)


def call(tool, /, **arguments):
    return Turn(calls=[(tool, arguments)])


def fail(status, message="it failed", *, headers=None, **error):
    return Turn(status=status, headers=headers or {}, body={"error": {"message": message, **error}})


@dataclass
class Received:
    """A request as it reached the server."""

    api: str
    path: str
    headers: dict  # names in lower case
    raw: bytes
    port: int  # the client's, which tells connections apart

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def history(self):
        return servers_rules.history(self.json)

    @property
    def results(self):
        """The text of each tool result, in any format."""
        return servers_rules.results(self.api, self.json)


class FakeServer:
    """Answers on every format's path; `api` only chooses `flags`. A scripted turn may be a function of the request."""

    def __init__(self, api="openai-chat", *, dialect=None, tls=None):
        self.api = api
        self.dialect = dialect
        self.requests = []
        self.rejected = []  # why each request that a real server would refuse was refused
        self.lookups = []  # requests for anything but a reply
        self.pages = {"/v1/models": {"data": [{"id": "fake", "context_length": 128_000}]}}  # by path, or with query
        self.default = fail(400, "the script has no turn left")
        self.stalled = threading.Event()
        self._released = threading.Event()
        self._arrival = threading.Condition()
        self._turns = deque()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.fake = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}/v1"
        self.flags = ["--base-url", self.url, "--api", api, "--model", "fake"]
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.release()
        self._http.shutdown()
        self._http.server_close()

    def script(self, *turns):
        self._turns.extend(turns)

    def release(self):
        self._released.set()

    def wait_for_requests(self, count, timeout=30):
        with self._arrival:
            assert self._arrival.wait_for(lambda: len(self.requests) >= count, timeout), f"got {len(self.requests)}"

    def _answer(self, request):
        with self._arrival:
            self.requests.append(request)
            self._arrival.notify_all()
            number = len(self.requests)
            problem = servers_rules.problem(request, self.dialect)
            if problem:
                self.rejected.append(problem)
                return number, fail(400, problem, type="invalid_request_error")
            turn = self._turns.popleft() if self._turns else self.default
        if callable(turn):
            turn = turn(request)
        return number, turn

    def _stall(self):
        self.stalled.set()
        self._released.wait()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):  # the client may leave at any time
            super().handle()

    def do_POST(self):
        fake = self.server.fake
        route = self.path.partition("?")[0]
        api = next((api for ending, api in _ROUTES.items() if route.endswith(ending)), None)
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:  # the client left between its headers and the end of its body, as an abort can
            self.close_connection = True
            return
        request = Received(api, self.path, headers, raw, self.client_address[1])
        if api is None:
            fake.lookups.append(request)
            page = fake.pages.get(self.path, fake.pages.get(route))
            page = page(request) if callable(page) else page
            self._whole(fail(404, "not found") if page is None else Turn(body=page))
            return
        number, turn = fake._answer(request)
        if turn.fault == "silence":
            fake._stall()
        if turn.body is None:
            self._stream(turn, api, servers_streams.events(api, turn, servers_rules.model_of(request), number))
        else:
            self._whole(turn)

    do_GET = do_POST

    def _head(self, turn, headers):
        self.send_response(turn.status)
        for name, value in (headers | turn.headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _whole(self, turn):
        raw = isinstance(turn.body, bytes)
        body = turn.body if raw else json.dumps(turn.body).encode()
        kind = "text/event-stream" if raw else "application/json"
        self._head(turn, {"content-type": kind, "content-length": len(body)})
        self.wfile.write(body)

    def _stream(self, turn, api, events):
        self._head(turn, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            if event is not servers_streams.HALFWAY:
                self._chunk(event)
                if turn.delay:
                    threading.Event().wait(turn.delay)
            elif turn.fault == "stall":
                self.server.fake._stall()
            elif turn.fault == "cut":
                self.close_connection = True
                self.connection.shutdown(socket.SHUT_RDWR)
                return
            elif turn.fault in ("end", "error"):
                if turn.fault == "error":
                    self._chunk(servers_streams.overloaded(api))
                break
        self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
