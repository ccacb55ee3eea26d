"""A stdio MCP server without the SDK, which starts at once and behaves as oddly as its JSON argument says."""

import json
import os
import signal
import sys
import time

spec = json.loads(sys.argv[1])
pages = spec.get("pages", [["echo"]])


def tool(given):
    return given if isinstance(given, dict) else {"name": given, "inputSchema": {"type": "object"}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, args):
    if "exit" in args:
        print(f"dying with {os.environ.get('TOKEN')}", file=sys.stderr, flush=True)
        os._exit(args["exit"])
    if "ask" in args:
        send(id="question", method="elicitation/create", params={"message": "Who?", "requestedSchema": args["ask"]})
        told = next(reply for reply in map(json.loads, sys.stdin) if reply.get("id") == "question")
        return {"result": {"content": [{"type": "text", "text": json.dumps(told.get("result", told))}]}}
    if "cut" in args:
        return {"result": {"content": [{"type": "text", "text": "half \ud83d"}]}}
    if "flood" in args:
        sys.stdout.write("x" * args["flood"])
        sys.stdout.flush()
    if "hang" in args or "flood" in args:
        return None
    about = {"name": name, "args": args, "pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv[2:]}
    return args.get("reply") or {"result": {"content": [{"type": "text", "text": json.dumps(about)}]}}


def answer(method, params):
    if method == "initialize" and spec.get("modern"):
        data = {"supported": ["2026-07-28"], "requested": params["protocolVersion"]}
        return {"error": {"code": -32022, "message": "Unsupported protocol version", "data": data}}
    capabilities = spec.get("capabilities", {"tools": {}})
    if method == "initialize":
        hello = {"protocolVersion": spec.get("version", "2024-11-05"), "serverInfo": {"name": "odd", "version": "1"}}
        return {"result": hello | {"capabilities": capabilities}}
    if method == "server/discover" and spec.get("modern"):
        return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}}
    if method == "tools/list" and "tools" in capabilities:
        at = int(params.get("cursor") or 0)
        more = {"nextCursor": str(at + 1)} if at + 1 < len(pages) or spec.get("endless") else spec.get("last", {})
        return {"result": {"tools": [tool(given) for given in pages[at % len(pages)]], **more}}
    if method == "tools/call":
        return call(params["name"], params.get("arguments") or {})
    if method == "resources/list":
        return {"result": {"resources": [{"uri": "note://a", "name": "First note"}]}}
    if method == "resources/read":
        if not params["uri"].startswith("note:"):
            return {"error": {"code": -32002, "message": "No such resource"}}
        return {"result": {"contents": [{"uri": params["uri"], "text": f"Text of {params['uri']}"}]}}
    if method == "prompts/list":
        arguments = [{"name": "file", "required": True}, {"name": "focus"}]
        return {"result": {"prompts": [{"name": "review", "arguments": arguments}]}}
    if method == "prompts/get":
        content = {"type": "text", "text": json.dumps(params["arguments"])}
        return {"result": {"messages": [{"role": "user", "content": content}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if spec.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
while "until" in spec and not os.path.exists(spec["until"]):
    time.sleep(0.01)
print("odd server noise", file=sys.stderr, flush=True)
print("Listening on stdio!", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request and (reply := answer(request["method"], request.get("params") or {})):
        if spec.get("modern") and "result" in reply:
            reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        send(id=request["id"], **reply)
while spec.get("stubborn"):
    time.sleep(1)
