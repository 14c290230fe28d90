"""A server that writes each call's key to the journal that its argument names, then echoes it.

It answers out of order, and keeps a child that leaves the process group, as real servers do.
"""

import json
import os
import subprocess
import sys

journal = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
subprocess.Popen(["sleep", "3600"], stdin=subprocess.DEVNULL, start_new_session=True)
unfinished = bytearray()
while chunk := os.read(0, 1 << 16):
    unfinished += chunk
    if b"\n" not in chunk:
        continue
    *lines, unfinished = unfinished.split(b"\n")
    replies = []
    for request in map(json.loads, lines):
        result = {}
        if request["method"] == "initialize":
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        elif request["method"] == "tools/call":
            result = {"content": [], "key": request["params"]["arguments"]["key"]}
            os.write(journal, f"{result['key']}\n".encode())
        if "id" in request:
            replies.append(
                json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) + "\n"
            )
    sys.stdout.write("".join(reversed(replies)))
    sys.stdout.flush()
