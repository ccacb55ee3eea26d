"""JSON-RPC lines on standard input and output, as a transport for the SDK's connection.

The SDK's own has no limit on a line, drops batches unanswered and cannot send from plain functions, in order.
"""

import asyncio
import json
import os
import queue
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lull._process.console import print_error, take_stdout
from lull_runtime import limits
from lull_runtime.messages import Json
from lull_runtime.system.plain_json import checked_copy, map_strings, to_line

MESSAGE_BYTES = 64 * limits.MB
UNREAD_BYTES = 256 * limits.MB
FLUSH_SECONDS = 5.0
PARSE_ERROR, INVALID_REQUEST = -32700, -32600
_LEADING_ID = re.compile(
    rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(0|-?[1-9]\d{0,18}|"[\w.:-]*")\s*,'
)


class Reply(dict[str, Any]):
    """A result that more messages are to follow, and never to overtake."""

    def __init__(self, result: Json, then: Callable[[], object]) -> None:
        super().__init__(result)
        self.then = then


class Wire:
    def __init__(self, on_broken: Callable[[], object]) -> None:
        self._loop, self._on_broken = asyncio.get_running_loop(), on_broken
        self._incoming: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._queued = self._written = self._unanswered = 0
        self._broken = False
        self.answered = asyncio.Event()  # set while no request waits for its response
        self.answered.set()
        source, sink = os.dup(0), take_stdout()
        with open(os.devnull, "rb") as nothing:  # an extension's input() must not eat a request
            os.dup2(nothing.fileno(), 0)
        # Threads, as either end may be a file, and a client that is slow to read must not stop the sessions.
        threading.Thread(target=self._read, args=(source,), daemon=True).start()
        self._writer = threading.Thread(target=self._write, args=(sink,), daemon=True)
        self._writer.start()

    def notify(self, method: str, params: Json) -> None:
        self._post({"method": method, "params": params})

    async def send(self, message: Json) -> None:
        self._post(message)
        if isinstance(reply := message.get("result"), Reply):
            reply.then()
        if "method" not in message:
            self._unanswered -= 1
            if not self._unanswered:
                self.answered.set()

    async def receive(self) -> Json | None:
        while line := await self._incoming.get():
            if not line.isspace() and (message := self._decode(line)):
                if "method" in message and "id" in message:
                    self._unanswered += 1
                    self.answered.clear()
                return message
        return None

    async def close(self) -> None:
        self._outgoing.put(b"")
        await asyncio.to_thread(self._writer.join, FLUSH_SECONDS)

    def _decode(self, line: bytes) -> Json | None:
        if len(line) > MESSAGE_BYTES:
            self._refuse(line, INVALID_REQUEST, f"the message is over {MESSAGE_BYTES // limits.MB} MB; send less")
            return None
        try:
            message = checked_copy(json.loads(line.decode("utf-8-sig")))
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else f"it is nested more than {limits.JSON_DEPTH} deep"
            self._refuse(line, PARSE_ERROR, f"the line is not one JSON value in UTF-8: {cause}")
            return None
        if fault := _fault(message):
            self._refuse(line, INVALID_REQUEST, fault)
            return None
        return dict(message)

    def _refuse(self, line: bytes, code: int, why: str) -> None:
        # With its id, the client's call fails instead of waiting for ever. A response's id is not the client's.
        found = _LEADING_ID.match(head := line[:500])
        request_id = json.loads(found[1]) if found and b'"method"' in head else None
        self._post({"id": request_id, "error": {"code": code, "message": why}})

    def _post(self, message: Json) -> None:
        if self._broken:
            return
        line = to_line(message := {"jsonrpc": "2.0", **message})
        if b"\\ud" in line:  # strict parsers refuse half a surrogate pair
            line = to_line(map_strings(message, lambda text: text.encode("utf-8", "replace").decode()))
        if self._queued - self._written > UNREAD_BYTES:
            print_error(f"the client has left {UNREAD_BYTES // limits.MB} MB unread, so the sessions are closed")
            self._break()
        self._queued += len(line)
        self._outgoing.put(line)

    def _break(self) -> None:
        self._broken = True
        self._on_broken()

    def _read(self, descriptor: int) -> None:
        def hand_over(line: bytes) -> None:
            asyncio.run_coroutine_threadsafe(self._incoming.put(line), self._loop).result()

        with suppress(OSError), open(descriptor, "rb") as source:
            os.set_blocking(descriptor, True)
            while line := source.readline(MESSAGE_BYTES + 1):
                rest = line
                while len(line) > MESSAGE_BYTES and rest and not rest.endswith(b"\n"):
                    rest = source.readline(limits.MB)
                hand_over(line)
        hand_over(b"")

    def _write(self, descriptor: int) -> None:
        try:
            os.set_blocking(descriptor, True)
            while line := self._outgoing.get():
                rest = memoryview(line)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                self._written += len(line)
        except OSError:
            self._loop.call_soon_threadsafe(self._break)


def _fault(message: object) -> str | None:
    if not isinstance(message, dict):
        return "a message is one JSON object; the protocol has no batches"
    if message.get("jsonrpc") != "2.0":
        return 'a message needs "jsonrpc": "2.0"'
    if type(message.get("id")) not in (int, str, type(None)):
        return "an id is a whole number or a string"
    if "method" in message:
        return None if isinstance(message["method"], str) else "a method is a string"
    if "id" in message and ("result" in message or isinstance(message.get("error"), dict)):
        return None
    return "a message needs a method, or an id with a result or an error"
