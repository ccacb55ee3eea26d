"""Joins the HTTP chunks that have arrived together.

Servers send a chunk for each token, and passing one up through h11, httpcore and httpx costs more than all that Lull
does with it. h11 still reads the first of each batch and whatever is not a plain whole chunk, so it judges every fault.
"""

import re
from contextlib import suppress
from typing import Any

import h11
import httpx

_NEXT_CHUNK = re.compile(rb"\r\n([0-9a-fA-F]{1,6})\r\n").match


def join_chunks(response: httpx.Response) -> None:
    """Call before reading. It does nothing if the libraries are not built as expected."""
    with suppress(AttributeError):
        stream: Any = response.stream
        state = stream._httpcore_stream._stream._connection._h11_state
        if type(state._reader).__name__ == "ChunkedReader" and state._receive_buffer.maybe_extract_at_most:
            state._reader = _Joining(state._reader)


class _Joining:
    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self.read_eof = reader.read_eof

    def __call__(self, buffer: Any) -> object:
        event = self._reader(buffer)
        if not (isinstance(event, h11.Data) and event.chunk_end):
            return event
        # The reader stands before the line end that closes a chunk, and is left before another.
        rest, parts, taken = bytes(buffer), [event.data], 0
        while header := _NEXT_CHUNK(rest, taken):
            start = header.end()
            end = start + int(header[1], 16)
            if not start < end <= len(rest):
                break
            parts.append(rest[start:end])
            taken = end
        if not taken:
            return event
        buffer.maybe_extract_at_most(taken)
        return h11.Data(b"".join(parts))
