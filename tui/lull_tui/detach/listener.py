"""The Unix socket through which a terminal attaches. Only the user can open it."""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from lull_runtime.errors import StorageError
from lull_runtime.storage.live_sessions import remove_socket
from lull_runtime.system.files import make_private_dir
from lull_runtime.system.ids import short_id
from lull_tui.detach.messages import AttachRequest, receive_request

_LONGEST_PATH_BYTES = 100  # a socket's path has room for 104 on macOS, and 108 on Linux
_REQUEST_SECONDS = 5.0


class Visitor(NamedTuple):
    """A client that asks to attach, with its terminal."""

    connection: socket.socket
    request: AttachRequest
    input: int
    output: int


class Listener:
    """Listens from its creation until `close`."""

    def __init__(self, live_folder: Path) -> None:
        """Create the socket. Raises StorageError."""
        self._live_folder = live_folder
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self.path = _new_path(live_folder)
            self._socket.bind(str(self.path))
            self.path.chmod(0o600)
            self._socket.listen()
        except OSError as error:
            self._socket.close()
            raise StorageError(f"could not make a socket in {live_folder}: {error.strerror or error}") from error
        self._socket.setblocking(False)

    async def visitors(self) -> AsyncIterator[Visitor]:
        """Yield each client that asks to attach. Whatever else connects is dropped."""
        while self._is_open:
            await self._wait_for_client()
            if not self._is_open:
                return
            try:
                connection, _ = self._socket.accept()
            except (BlockingIOError, ConnectionAbortedError):  # it has gone again
                continue
            connection.settimeout(_REQUEST_SECONDS)
            try:
                request, descriptors = await asyncio.to_thread(receive_request, connection)
            except (OSError, ValueError):
                connection.close()
            else:
                yield Visitor(connection, request, *descriptors)

    def close(self) -> None:
        """Stop listening, and delete the socket."""
        self._stop_watching()
        self._socket.close()
        remove_socket(self._live_folder, self.path)

    @property
    def _is_open(self) -> bool:
        return self._socket.fileno() >= 0

    async def _wait_for_client(self) -> None:
        """`loop.sock_accept` would log an error if it was cancelled just as a client came."""
        has_client = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._socket, has_client.set)
        try:
            await has_client.wait()
        finally:
            self._stop_watching()

    def _stop_watching(self) -> None:
        if self._is_open:
            asyncio.get_running_loop().remove_reader(self._socket)


def _new_path(live_folder: Path) -> Path:
    name = f"{short_id()}.sock"
    if len(os.fsencode(live_folder / name)) > _LONGEST_PATH_BYTES:
        return Path(tempfile.mkdtemp(prefix="lull-", dir="/tmp"), name)
    make_private_dir(live_folder)
    return live_folder / name
