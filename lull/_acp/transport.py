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
from typing import Any, BinaryIO

from lull._acp.error_codes import INVALID_REQUEST, PARSE_ERROR
from lull._process.console import print_error, take_stdout
from lull_runtime import limits
from lull_runtime.messages import Json
from lull_runtime.system import files, units
from lull_runtime.system.plain_json import checked_copy, map_strings, to_line

MESSAGE_BYTES = 64 * limits.MB
UNREAD_BYTES = 256 * limits.MB  # a client that leaves this much unread is taken for gone
FLUSH_SECONDS = 5.0
_END = b""  # in either queue, in place of a line
# The id of a message that cannot be parsed, if only "jsonrpc" and "method" come before it.
_LEADING_ID = re.compile(
    rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(?P<id>0|-?[1-9]\d{0,18}|"[\w.:-]*")\s*,'
)


class ResultWithFollowUp(dict[str, Any]):
    """A result with a function to call once it is queued, so that the messages which that sends come after it."""

    def __init__(self, result: Json, follow_up: Callable[[], object]) -> None:
        super().__init__(result)
        self.follow_up = follow_up


class StdioTransport:
    """Takes over standard input and output. `on_broken` is called when the client has stopped reading."""

    def __init__(self, on_broken: Callable[[], object]) -> None:
        self.all_answered = asyncio.Event()  # set while no request waits for its response
        self.all_answered.set()
        self._loop = asyncio.get_running_loop()
        self._on_broken = on_broken
        self._is_broken = False
        self._incoming: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unanswered = 0
        self._bytes_queued = 0  # only the event loop adds to it
        self._bytes_written = 0  # only the writing thread adds to it

        stdin = os.dup(0)
        stdout = take_stdout()
        with open(os.devnull, "rb") as nothing:  # an extension's input() must not eat a request
            os.dup2(nothing.fileno(), 0)
        # Threads, as either end may be a file, and a client that is slow to read must not stop the sessions.
        threading.Thread(target=self._read_lines, args=(stdin,), daemon=True).start()
        self._writer = threading.Thread(target=self._write_lines, args=(stdout,), daemon=True)
        self._writer.start()

    def notify(self, method: str, params: Json) -> None:
        """Queue a notification."""
        self._queue({"method": method, "params": params})

    async def send(self, message: Json) -> None:
        """Queue a request or a response of the SDK's."""
        self._queue(message)
        result = message.get("result")
        if isinstance(result, ResultWithFollowUp):
            result.follow_up()
        is_response = "method" not in message
        if is_response:
            self._unanswered -= 1
            if self._unanswered == 0:
                self.all_answered.set()

    async def receive(self) -> Json | None:
        """The next valid message, or `None` at the end of the input. Invalid lines are answered here."""
        while True:
            line = await self._incoming.get()
            if line == _END:
                return None
            message = self._parse(line)
            if message is None:
                continue
            if "method" in message and "id" in message:
                self._unanswered += 1
                self.all_answered.clear()
            return message

    async def close(self) -> None:
        """Write what is still queued, waiting a few seconds at most."""
        self._outgoing.put(_END)
        await asyncio.to_thread(self._writer.join, FLUSH_SECONDS)

    def _parse(self, line: bytes) -> Json | None:
        if line.isspace():
            return None
        if len(line) > MESSAGE_BYTES:
            self._refuse(line, INVALID_REQUEST, f"the message is over {units.size(MESSAGE_BYTES)}; send less")
            return None
        try:
            message = checked_copy(json.loads(line.decode("utf-8-sig")))
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else f"it is nested more than {limits.JSON_DEPTH} deep"
            self._refuse(line, PARSE_ERROR, f"the line is not one JSON value in UTF-8: {cause}")
            return None
        fault = _json_rpc_fault(message)
        if fault:
            self._refuse(line, INVALID_REQUEST, fault)
            return None
        return dict(message)

    def _refuse(self, line: bytes, code: int, cause: str) -> None:
        # With its id, the client's call fails instead of waiting for ever. A response's id is not the client's.
        start = line[:500]
        match = _LEADING_ID.match(start)
        request_id = None
        if match and b'"method"' in start:
            request_id = json.loads(match["id"])
        self._queue({"id": request_id, "error": {"code": code, "message": cause}})

    def _queue(self, message: Json) -> None:
        if self._is_broken:
            return
        message = {"jsonrpc": "2.0", **message}
        line = to_line(message)
        if b"\\ud" in line:  # strict parsers refuse half a surrogate pair
            line = to_line(map_strings(message, lambda text: text.encode("utf-8", "replace").decode()))
        if self._bytes_queued - self._bytes_written > UNREAD_BYTES:
            print_error(f"the client has left {units.size(UNREAD_BYTES)} unread, so the sessions are closed")
            self._give_up()
        self._bytes_queued += len(line)
        self._outgoing.put(line)

    def _give_up(self) -> None:
        self._is_broken = True
        self._on_broken()

    def _read_lines(self, descriptor: int) -> None:
        """The reading thread."""
        with suppress(OSError), open(descriptor, "rb") as stdin:
            os.set_blocking(descriptor, True)
            for line in iter(lambda: _read_line(stdin), _END):
                self._hand_to_loop(line)
        self._hand_to_loop(_END)

    def _hand_to_loop(self, line: bytes) -> None:
        asyncio.run_coroutine_threadsafe(self._incoming.put(line), self._loop).result()

    def _write_lines(self, descriptor: int) -> None:
        """The writing thread."""
        try:
            os.set_blocking(descriptor, True)
            for line in iter(self._outgoing.get, _END):
                files.write_all(descriptor, line)
                self._bytes_written += len(line)
        except OSError:
            self._loop.call_soon_threadsafe(self._give_up)


def _read_line(stdin: BinaryIO) -> bytes:
    """Read one line. Of one that is too long, it keeps just enough to show that, and skips the rest."""
    line = stdin.readline(MESSAGE_BYTES + 1)
    if len(line) > MESSAGE_BYTES:
        skipped = line
        while skipped and not skipped.endswith(b"\n"):
            skipped = stdin.readline(limits.MB)
    return line


def _json_rpc_fault(message: object) -> str | None:
    """Why this is no JSON-RPC message; `None` if it is one."""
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
