"""What a session's process and the process that lends it a terminal say to each other: JSON lines on a Unix socket."""

import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

_READ_BYTES = 1 << 16
_TERMINAL_DESCRIPTORS = 2  # input and output


class AttachRequest(NamedTuple):
    """A client's only message. The terminal's descriptors come with it."""

    prompt: str = ""  # to submit once attached
    notices: Sequence[str] = ()  # to show once attached


class Goodbye(NamedTuple):
    """A session's only message: it has given the terminal back, or never took it."""

    status: int = 0  # for the shell
    text: str = ""  # for standard output
    errors: Sequence[str] = ()  # for standard error
    attach_next: str | None = None  # the id of the session that the user switched to
    ending: bool = False  # the session's process is about to exit, and may print an error first
    killed_by: int | None = None  # the signal that ended the session's process, as its launcher saw


def send_request(connection: socket.socket, request: AttachRequest, terminal: Sequence[int]) -> None:
    """Ask for the session, and hand it the terminal's input and output. Raises OSError."""
    line = _encode(request)
    socket.send_fds(connection, [line[:1]], terminal)
    connection.sendall(line[1:])


def receive_request(connection: socket.socket) -> tuple[AttachRequest, list[int]]:
    """Wait for a client's request and its descriptors. Raises OSError, or ValueError if it is no such request."""
    start, descriptors, _, _ = socket.recv_fds(connection, 1, _TERMINAL_DESCRIPTORS)
    try:
        if len(descriptors) != _TERMINAL_DESCRIPTORS:
            raise ValueError("no terminal came with the request")
        return AttachRequest(**json.loads(start + _read_line(connection))), descriptors
    except (OSError, ValueError, TypeError) as error:
        for descriptor in descriptors:
            socket.close(descriptor)
        raise ValueError(str(error)) from error


def say_goodbye(connection: socket.socket, goodbye: Goodbye) -> None:
    """Send the goodbye, if anyone is still there to read it."""
    with suppress(OSError):
        connection.sendall(_encode(goodbye))


def wait_for_goodbye(connection: socket.socket) -> Goodbye | None:
    """Wait for the session's goodbye. Returns None if its process ended without one."""
    try:
        goodbye = Goodbye(**json.loads(_read_line(connection)))
        if goodbye.ending:
            connection.recv(1)  # returns when the process has gone
    except (ConnectionError, ValueError):
        return None
    return goodbye


def _encode(message: AttachRequest | Goodbye) -> bytes:
    return json.dumps(message._asdict()).encode() + b"\n"


def _read_line(connection: socket.socket) -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        piece = connection.recv(_READ_BYTES)
        if not piece:
            break
        line += piece
    return line
