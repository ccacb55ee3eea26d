"""A scripted Chat Completions server on 127.0.0.1 that records when each request arrives."""

import json
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

DELTA_CHARS = 4
OFFERS_TOOLS = re.compile(rb'"tools":\s*\[\s*\{')

Event = dict[str, object]


@dataclass(frozen=True)
class Text:
    """A scripted reply in words."""

    text: str
    rate: float | None = None  # deltas per second; None sends as fast as the socket takes them


@dataclass(frozen=True)
class ToolCall:
    """A scripted reply that calls one tool."""

    name: str
    arguments: Mapping[str, object]
    rate: float | None = None  # None sends the arguments in one piece


Reply = Text | ToolCall


@dataclass
class Exchange:
    """One request, and the times of its arrival and its reply."""

    body: bytes
    arrived: float  # the whole request body had been read
    began: bool = False  # the reply is encoded and on its way
    sent: float = float("nan")  # the last byte of the reply was handed to the kernel


@dataclass
class Script:
    """Replies for the agent loop, in order. Side requests (titles) offer no tools and get "ok"."""

    replies: Sequence[Reply] = ()
    thinking: float = 0.0  # seconds before each reply
    exchanges: list[Exchange] = field(default_factory=list)

    def answer(self, exchange: Exchange) -> Reply:
        """Record the request, and choose its reply."""
        if not OFFERS_TOOLS.search(exchange.body):
            return Text("ok")
        turn = len(self.exchanges)
        self.exchanges.append(exchange)
        return self.replies[turn] if turn < len(self.replies) else Text("ok")


def deltas(text: str) -> list[str]:
    """Cut text into the pieces in which it streams."""
    return [text[i : i + DELTA_CHARS] for i in range(0, len(text), DELTA_CHARS)]


def chat_events(reply: Reply) -> Iterator[Event]:
    """A reply as Chat Completions stream events."""
    head: Event = {"id": uuid4().hex[:8], "object": "chat.completion.chunk", "created": 1, "model": "mock"}

    def chunk(delta: Event, finish: str | None = None) -> Event:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": ""})
    if isinstance(reply, Text):
        yield from (chunk({"content": delta}) for delta in deltas(reply.text))
    else:
        first, *rest = deltas(json.dumps(reply.arguments)) if reply.rate else [json.dumps(reply.arguments)]
        function = {"name": reply.name, "arguments": first}
        yield chunk({"tool_calls": [{"index": 0, "id": uuid4().hex[:9], "type": "function", "function": function}]})
        yield from (chunk({"tool_calls": [{"index": 0, "function": {"arguments": delta}}]}) for delta in rest)
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    yield chunk({}, "stop" if isinstance(reply, Text) else "tool_calls") | {"usage": usage}


class Handler(BaseHTTPRequestHandler):
    """Answers one connection from the server's script."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Mock"

    def handle(self) -> None:
        with suppress(ConnectionError):  # every sample ends by stopping the agent
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        if not self.path.endswith("/chat/completions"):
            self.send_error(404)
            return
        exchange = Exchange(self.rfile.read(int(self.headers["Content-Length"])), time.monotonic())
        reply = self.server.script.answer(exchange)
        payloads = [*map(json.dumps, chat_events(reply)), "[DONE]"]
        time.sleep(self.server.script.thinking)
        self.stream(payloads, reply.rate, exchange)
        exchange.sent = time.monotonic()

    def stream(self, payloads: list[str], rate: float | None, exchange: Exchange) -> None:
        """Send one HTTP chunk per event, on an absolute schedule so that pacing does not drift."""
        events = [f"data: {payload}\n\n".encode() for payload in payloads]
        chunks = [b"%x\r\n%b\r\n" % (len(event), event) for event in events] + [b"0\r\n\r\n"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        exchange.began = True
        if rate is None:
            self.wfile.write(b"".join(chunks))
            return
        start = time.monotonic()
        batch = max(int(rate) // 1000, 1)  # at most 1,000 writes a second
        for index in range(0, len(chunks), batch):
            time.sleep(max(0.0, start + index / rate - time.monotonic()))
            self.wfile.write(b"".join(chunks[index : index + batch]))


class Mock(ThreadingHTTPServer):
    """The server, which runs in a thread from the moment it is made."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = Script()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, *replies: Reply, thinking: float = 0.0) -> list[Exchange]:
        """Start a new script; the returned list grows as requests arrive."""
        self.script = Script(replies, thinking)
        return self.script.exchanges
