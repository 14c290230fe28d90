"""Lists the tools in a JSON file and runs none: each call is answered with its own arguments.

The file may also hold an object, which has the entries of each list method.
"""

import json
import sys
from pathlib import Path

LISTS = json.loads(Path(sys.argv[1]).read_text())
if isinstance(LISTS, list):
    LISTS = {"tools/list": LISTS}

for line in sys.stdin:
    request = json.loads(line)
    result = {}
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {}}
        result["capabilities"] = {method.partition("/")[0]: {} for method in LISTS}
        result["serverInfo"] = {"name": "listed", "version": "1"}
    elif request["method"] in LISTS:
        key = request["method"].removesuffix("/list").replace("s/templates", "Templates")
        result = {key: LISTS[request["method"]]}
    elif request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": json.dumps(request["params"]["arguments"])}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
