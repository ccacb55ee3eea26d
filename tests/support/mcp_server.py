"""A real MCP server on the official SDK: `mcp_server.py` for stdio, `mcp_server.py http` to print a loopback port."""

import io
import os
import socket
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("sample", instructions="Add before you echo.", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def refuse(text: str) -> str:
    raise ToolError(f"no such thing: {text}")


@server.tool()
def picture() -> Image:
    import PIL.Image

    PIL.Image.new("RGB", (9000, 30), "red").save(png := io.BytesIO(), "PNG")
    return Image(data=png.getvalue(), format="png")


@server.tool()
async def work(marker: str, ctx: Context) -> str:
    """Report progress, then run until cancelled."""
    try:
        await ctx.report_progress(1, 2, "halfway")
        await anyio.sleep_forever()
    finally:
        Path(marker).write_text("cancelled")


@server.tool()
async def grow(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()
    return "grown"


@server.tool()
async def plod(steps: int, ctx: Context) -> str:
    for step in range(steps):
        await ctx.report_progress(step)
        await anyio.sleep(0.1)
    return "arrived"


@server.tool()
def pid() -> int:
    return os.getpid()


def serve_http():
    import uvicorn
    from starlette.responses import JSONResponse, RedirectResponse

    streamable, sse = server.streamable_http_app(), server.sse_app()
    forgotten, seen = set(), set()

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return await streamable(scope, receive, send)
        headers, path = dict(scope["headers"]), scope["path"]
        token, session = headers.get(b"authorization", b"").decode(), headers.get(b"mcp-session-id")
        seen.add(session)
        if path == "/forget":
            forgotten.update(seen - {None})
            answer = JSONResponse({})
        elif path.startswith("/moved/"):
            answer = RedirectResponse(f"http://127.0.0.1:{path.rpartition('/')[2]}/mcp", 307)
        elif token != "Bearer right-token":
            error = {"code": -32001, "message": f"unknown token {token}"}
            answer = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 401)
        elif path == "/huge":
            answer = JSONResponse({"padding": "x" * 33_000_000})
        elif b"x-no-handshake" in headers and b"mcp-protocol-version" not in headers:
            error = {"code": -32022, "message": "Unsupported protocol version"}
            answer = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        elif session in forgotten:
            answer = JSONResponse({}, 404)
        else:
            answer = sse if path.startswith(("/sse", "/messages")) else streamable
        return await answer(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        serve_http()
    else:
        print("sample server noise", file=sys.stderr, flush=True)
        server.run()
