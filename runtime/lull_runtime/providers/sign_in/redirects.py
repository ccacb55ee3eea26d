"""Waits for the address that a browser is sent to after a sign-in: on a port of this machine, or pasted by the user."""

import asyncio
import html
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from lull_runtime.providers.sign_in.http import SignInError, query_of

_HOST = "127.0.0.1"
_READ_SECONDS = 10


class Redirect:
    """The one redirect that a sign-in waits for. Others, such as that of an old tab, are turned away."""

    def __init__(self, path: str, state: str | None) -> None:
        self.url = ""  # to give to the sign-in server; set once there is a port
        self.parameters: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()
        self._path = path
        self._state = state

    def accept(self, address: str) -> None:
        """Take the address that the browser was sent to. Raises SignInError if it is not the awaited one."""
        address = "".join(address.split()).strip("\"'<>")  # copying from a terminal adds line breaks
        try:
            path = urlsplit(address).path
            parameters = query_of(address)
        except ValueError:
            path = ""
            parameters = {}
        if "code" not in parameters and "error" not in parameters:
            raise SignInError(f"That address holds no code. The right one starts with {self.url}")
        if not path.endswith(self._path) or (self._state and parameters.get("state") != self._state):
            raise SignInError("That address is from another sign-in. Open the latest link and try again.")
        if not self.parameters.done():
            self.parameters.set_result(parameters)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one connection of the browser."""
        # A browser opens connections that it never uses, and they may outlast the sign-in.
        unused = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with suppress(*unused):
            async with asyncio.timeout(_READ_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
            target = head.decode("latin-1").partition(" ")[2].partition(" ")[0]
            try:
                self.accept(target)
            except SignInError as error:
                writer.write(_page("400 Bad Request", str(error)))
            else:
                writer.write(_page("200 OK", "Lull has the answer. Close this tab and go back to the terminal."))
        writer.close()


@asynccontextmanager
async def listen(path: str, port: int, state: str | None) -> AsyncIterator[Redirect]:
    """Listen on `port` or, if that is taken or 0, on any. Raises SignInError."""
    redirect = Redirect(path, state)
    try:
        try:
            server = await asyncio.start_server(redirect.serve, _HOST, port)
        except OSError:
            server = await asyncio.start_server(redirect.serve, _HOST, 0)
    except OSError as error:
        raise SignInError(f"could not listen for the browser on {_HOST}: {error.strerror}") from None
    redirect.url = f"http://{_HOST}:{server.sockets[0].getsockname()[1]}{path}"
    try:
        yield redirect
    finally:
        server.close()


def _page(status: str, text: str) -> bytes:
    body = f"<!doctype html><title>Lull</title><p>{html.escape(text)}</p>".encode()
    head = [
        f"HTTP/1.1 {status}",
        "content-type: text/html; charset=utf-8",
        f"content-length: {len(body)}",
        "cache-control: no-store",
        "connection: close",
    ]
    return "\r\n".join(head).encode() + b"\r\n\r\n" + body
