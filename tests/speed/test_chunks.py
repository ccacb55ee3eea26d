"""Joining HTTP chunks changes how often bytes are handed over, and nothing else."""

import asyncio

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull_runtime.providers.chunks import join_chunks

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"


def chunk(data, form=b"%x"):
    return form % len(data) + b"\r\n" + data + b"\r\n"


async def fetch(writes, *, joined=True, times=1):
    """What reading the last response gave, how it failed if it did, and how many connections it all took."""
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        for _ in range(times):
            await reader.readuntil(b"\r\n\r\n")
            for data in (HEAD, *writes):
                writer.write(data)
                await asyncio.sleep(0.001)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, httpx.AsyncHTTPTransport(False) as pool:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        for _ in range(times):
            response, parts, error = await pool.handle_async_request(httpx.Request("GET", url)), [], None
            if joined:
                join_chunks(response)
            try:
                async for part in response.stream:
                    parts.append(part)
            except httpx.HTTPError as failure:
                error = type(failure)
            await response.aclose()
    return parts, error, len(connections)


async def test_chunks_that_arrive_together_are_handed_over_together_and_the_connection_is_used_again():
    tokens = [b"token %d " % number for number in range(1000)]

    parts, error, connections = await fetch([b"".join(map(chunk, tokens)) + END], times=2)

    assert (b"".join(parts), error, connections) == (b"".join(tokens), None, 1)
    assert len(parts) < 10


CHUNKS = st.builds(
    chunk,
    st.binary(min_size=1, max_size=20) | st.sampled_from([b"\r\n1\r\nx", END]),
    st.sampled_from([b"%x", b"%X", b"%08x", b"%x;name=value"]),
)


@given(
    st.lists(CHUNKS, max_size=8),
    st.sampled_from([END, b"0\r\nTrailer: x\r\n\r\n", b"", b"5\r\nab", b"2\r\nabcd\r\n" + END, b"xyz\r\n"]),
    st.integers(0, 100),
)
def test_any_body_whole_or_broken_reads_as_it_would_unjoined(chunks, ending, cut):
    body = b"".join(chunks) + ending

    ours, theirs = (asyncio.run(fetch([body[:cut], body[cut:]], joined=joined)) for joined in (True, False))

    assert (b"".join(ours[0]), ours[1]) == (b"".join(theirs[0]), theirs[1])


@pytest.mark.parametrize("content", [b"whole", iter([b"in ", b"parts"])])
def test_a_response_that_is_built_another_way_is_left_alone(content):
    response = httpx.Response(200, content=content)

    join_chunks(response)

    assert response.read() in (b"whole", b"in parts")
