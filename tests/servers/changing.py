"""Offers what a JSON file holds just then: `tools`, and perhaps `handshake`, `page` or `noise`.

A tool with `needs` is listed only for a handshake with that capability. Calling `announce` sends a
list change. Every other call is answered with the tool's name, and noted in FILE.calls.
"""

import json
import sys
from pathlib import Path

FILE = Path(sys.argv[1])
capabilities = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    request, offer, result = json.loads(line), json.loads(FILE.read_text()), {}
    if request.get("method") == "initialize":
        if "noise" in offer:
            print(offer["noise"])
        capabilities = request["params"]["capabilities"]
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "changing", "version": "1"},
            **offer.get("handshake", {}),
        }
    elif request.get("method") == "tools/list":
        tools = [t for t in offer.get("tools", []) if t.get("needs") in (None, *capabilities)]
        result = offer.get("page", {"tools": tools})
    elif request.get("method") == "tools/call":
        name = request["params"]["name"]
        if name == "announce":
            send(method="notifications/tools/list_changed")
        with open(f"{FILE}.calls", "a") as calls:
            print(name, file=calls)
        result = {"content": [{"type": "text", "text": name}]}
    elif request.get("method") != "ping" and "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        continue
    if "id" in request:
        send(id=request["id"], result=result)
