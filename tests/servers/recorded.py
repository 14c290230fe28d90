"""Answers as recorded. Its argument is a JSON file of [request, reply] pairs.

A request is known by its method and its params. Those of the methods that follow the file's name
are held back until all have come, and then answered in the recording's order.
"""

import json
import sys
from pathlib import Path

pairs = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
held = dict.fromkeys(sys.argv[2:])


def recorded_reply(request):
    same_method = [(sent, reply) for sent, reply in pairs if sent["method"] == request["method"]]
    exact = [reply for sent, reply in same_method if sent.get("params") == request.get("params")]
    if exact or (same_method and request["method"] in ("initialize", "server/discover")):
        return (exact or [same_method[0][1]])[0] | {"id": request["id"]}
    return {
        "jsonrpc": "2.0",
        "id": request["id"],
        "error": {"code": -32601, "message": "not recorded"},
    }


for line in sys.stdin.buffer:
    request = json.loads(line)
    due = [request] if "id" in request else []
    if request["method"] in held:
        held[request["method"]] = request
        due = list(held.values()) if all(held.values()) else []
    for each in due:
        sys.stdout.buffer.write(
            json.dumps(recorded_reply(each), ensure_ascii=False).encode() + b"\n"
        )
        sys.stdout.buffer.flush()
