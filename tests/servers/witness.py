"""A server of both eras that tells what it was started with, and what its client has told it."""

import json
import os
import sys

M = "io.modelcontextprotocol/"
EXTENSIONS = {"extensions": {"example/ui": {}}} if "--offers-ui" in sys.argv else {}
CAPABILITIES = {"tools": {}} | EXTENSIONS
TOOLS = ("about", "roots", "greet", "modern")
seen = {"pid": os.getpid(), "cwd": os.getcwd(), "argv": sys.argv[1:], "roots": None, "calls": 0}
postponed = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def ask(method, params):
    send(id="q", method=method, params=params)
    while "method" in (message := json.loads(sys.stdin.readline())):
        postponed.append(message)
    return message


def ask_for_roots():
    if "roots" in seen["handshake"]["capabilities"]:
        answer = ask("roots/list", {})
        seen["roots"] = [root["uri"] for root in answer.get("result", {}).get("roots", [])]


def call(tool):
    if tool == "modern" and not seen["is_modern"]:
        data = {"requiredCapabilities": {"extensions": {M + "tasks": {}}}}
        return {"error": {"code": -32021, "message": "this tool needs tasks", "data": data}}
    seen["calls"] += 1
    if tool == "roots":
        ask_for_roots()
    value = seen | {"env": dict(os.environ)}
    if tool == "greet" and "elicitation" in seen["handshake"]["capabilities"]:
        answer = ask("elicitation/create", {"message": "Who?", "requestedSchema": {}})
        if "error" in answer:
            return {"error": answer["error"]}
        value["name"] = answer["result"]["content"]["name"]
    return {"result": {"content": [{"type": "text", "text": json.dumps(value)}]}}


def serve(method, params):
    if method == "initialize" and "--dies-of-initialize" in sys.argv:
        send(id=1, error={"code": -32022, "message": "Unsupported protocol version"})
        sys.exit(0)
    if method == "initialize":
        seen.update(handshake=params, is_modern=False)
        info = {"name": "witness", "version": "1"}
        result = {"protocolVersion": params["protocolVersion"], "serverInfo": info}
        return {"result": result | {"capabilities": CAPABILITIES}}
    if method == "server/discover" and "--legacy" in sys.argv:
        print("refused a discover", file=sys.stderr, flush=True)
        return {"error": {"code": -32601, "message": "Method not found"}}
    if method == "server/discover" and "--dies-of-discover" in sys.argv:
        sys.exit("died of a discover")
    if method == "server/discover":
        declared = params["_meta"][M + "clientCapabilities"]
        seen.update(handshake={"capabilities": declared}, is_modern=True)
        return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": name, "inputSchema": {}} for name in TOOLS]}}
    return call(params["name"]) if method == "tools/call" else {"result": {}}


if gate := os.environ.get("GATE"):
    os.close(os.open(gate, os.O_RDONLY))  # It is a named pipe, so this waits for the test.
while postponed or (line := sys.stdin.readline()):
    message = postponed.pop(0) if postponed else json.loads(line)
    if "id" in message:
        send(id=message["id"], **serve(message["method"], message.get("params", {})))
    elif (
        message["method"].endswith(("initialized", "roots/list_changed")) and "--roots" in sys.argv
    ):
        ask_for_roots()
