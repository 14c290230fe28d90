"""An MCP server of either era that does, and misbehaves, as its tools' callers say.

Each request runs in a thread of its own, so replies come out of order. The tests start a thousand
puppets, so this file imports little, and nothing early that few of them need.
"""

import itertools
import json
import os
import sys
import threading
import time
from _queue import SimpleQueue

M = "io.modelcontextprotocol/"
MODERN = "2026-07-28"
FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TYPED = {
    "type": "object",
    "$defs": {"Count": {"type": "integer"}},
    "properties": {
        "text": {"type": "string"},
        "count": {"$ref": "#/$defs/Count"},
        "ratio": {"type": "number"},
        "flag": {"type": "boolean"},
        "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "either": {"type": ["string", "integer"]},
        "items": {"type": "array"},
    },
    "required": ["text"],
}


def given(flag, default=""):
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else default


class options:
    modern = "--modern" in sys.argv
    version = given("--version", "2025-11-25")
    journal = given("--journal")  # Every line that is received is appended to this file.
    banner = given("--banner")  # This is printed at the start, with no newline.
    cursors = given("--cursors", '["next"]')  # These stand between the pages of tools.
    dies_of_cancellation = "--dies-of-cancellation" in sys.argv
    stubborn = "--stubborn" in sys.argv  # The puppet ignores SIGTERM and the end of stdin.


writing = threading.Lock()
reading = threading.Lock()
tools = {}
answers = {}
question_ids = itertools.count()
cancelled = set()
subscribed = set()
listens = {}


class Failure(Exception):
    pass


class Silence(Exception):
    pass


def write(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def text(value):
    return {
        "content": [
            {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}
        ]
    }


def tool(function):
    tools[function.__name__] = function
    return function


@tool
def echo(request, message="", delay=0, steps=0):
    token = request["params"].get("_meta", {}).get("progressToken")
    for step in range(steps if token is not None else 0):
        time.sleep(delay / steps)
        progress = {
            "progressToken": token,
            "progress": step + 1,
            "total": steps,
            "message": message,
        }
        send(method="notifications/progress", params=progress)
    time.sleep(0 if steps else delay)
    return text(message)


@tool
def typed(request, **arguments):
    return text(arguments)


@tool
def mirror(request, **arguments):
    """The request's line, as it arrived."""
    return text(request["line"].decode())


@tool
def wait(request, path="/nonexistent"):
    """Returns once the file exists. A cancellation ends it without a reply."""
    while not os.path.exists(path):
        if request["id"] in cancelled:
            raise Silence
        time.sleep(0.005)
    return text("released")


@tool
def about(request):
    return text({"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ), "argv": sys.argv})


@tool
def big(request, size):
    return text("x" * int(size))


@tool
def fail(request):
    return text("it failed") | {"isError": True}


@tool
def result(request, value):
    return value


@tool
def raw(request, out="", err="", reply=True):
    """Writes bytes, given as Latin-1. `$ID` stands for the request's id."""
    sys.stderr.buffer.write(err.encode("latin-1"))
    sys.stderr.flush()
    write(out.replace("$ID", json.dumps(request["id"])).encode("latin-1"))
    if not reply:
        raise Silence
    return text("written")


@tool
def crash(request, status=7):
    print("puppet is crashing", file=sys.stderr, flush=True)
    os._exit(int(status))


@tool
def close_stdout(request):
    os.close(1)
    raise Silence


@tool
def stall(request, path="/nonexistent"):
    """Replies, then reads at most one more line until the file exists."""
    with reading:
        send(id=request["id"], result=finished("tools/call", text("stalled")))
        while not os.path.exists(path):
            time.sleep(0.005)
    raise Silence


@tool
def flood(request, fd, unit):
    send(id=request["id"], result=finished("tools/call", text("flooding")))
    chunk = unit.encode() * (65536 // len(unit))
    while True:
        os.write(int(fd), chunk)


@tool
def shell(request, command):
    """Runs a command that shares this server's stdout and stderr."""
    import subprocess

    subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, check=True)
    return text("done")


@tool
def ask(request, message="Who?", method="elicitation/create", rounds=1, after="/"):
    wait(request, after)
    params = {
        "elicitation/create": {"message": message, "requestedSchema": FORM},
        "sampling/createMessage": {"messages": [], "maxTokens": 1},
    }.get(method, {})
    if not options.modern:
        return text([question(method, params) for _ in range(int(rounds))])
    heard = json.loads(request["params"].get("requestState", "[]"))
    heard += request["params"].get("inputResponses", {}).values()
    if len(heard) >= int(rounds):
        return text(heard)
    wanted = {"who": {"method": method, "params": params}}
    return {
        "resultType": "input_required",
        "inputRequests": wanted,
        "requestState": json.dumps(heard),
    }


def question(method, params):
    id = next(question_ids)
    answers[id] = SimpleQueue()
    send(id=id, method=method, params=params)
    answer = answers[id].get()
    return answer["result"] if "result" in answer else {"error": answer["error"]}


def announce(method, params, is_wanted):
    if not options.modern:
        send(method=method, params=params)
    for id, wanted in list(listens.items()):
        if is_wanted(wanted):
            send(method=method, params=params | {"_meta": {M + "subscriptionId": id}})


@tool
def touch(request, uri):
    if options.modern or uri in subscribed:
        method = "notifications/resources/updated"
        announce(
            method, {"uri": uri}, lambda wanted: uri in wanted.get("resourceSubscriptions", ())
        )
    return text("touched")


@tool
def grow(request, name="grown"):
    tools[name] = echo
    announce("notifications/tools/list_changed", {}, lambda wanted: wanted.get("toolsListChanged"))
    return text("grew")


@tool
def log(request, level):
    send(method="notifications/message", params={"level": level, "data": level})
    return text("logged")


@tool
def numbers(request):
    return {"content": [], "structuredContent": [1, 2]}


def describe(name):
    entry = {"name": name, "inputSchema": TYPED if name == "typed" else {"type": "object"}}
    if name == "echo":
        types = {"message": "string", "delay": "number", "steps": "integer"}
        entry["inputSchema"]["properties"] = {key: {"type": kind} for key, kind in types.items()}
    if name == "numbers" and options.modern:
        items = {"$ref": "#/$defs/n"}
        entry["outputSchema"] = {
            "type": "array",
            "items": items,
            "$defs": {"n": {"type": "integer"}},
        }
    return entry


def page(params):
    cursors = json.loads(options.cursors)
    index = cursors.index(params["cursor"]) + 1 if "cursor" in params else 0
    listed = {"tools": [describe(name) for name in list(tools)[index :: len(cursors) + 1]]}
    return listed | ({"nextCursor": cursors[index]} if index < len(cursors) else {})


def finished(method, body):
    if not options.modern:
        return body
    cacheable = method.endswith(("/list", "/read", "/discover"))
    return (
        {"resultType": "complete"}
        | ({"ttlMs": 0, "cacheScope": "public"} if cacheable else {})
        | body
    )


def serve(request):
    method, params = request["method"], request.setdefault("params", {})
    changing = {"listChanged": True}
    capabilities = {"tools": changing, "resources": changing | {"subscribe": True}, "logging": {}}
    info = {"name": "puppet", "version": "1"}
    if options.modern:
        version = params.get("_meta", {}).get(M + "protocolVersion")
        if version != MODERN:
            raise Failure(-32022, {"supported": [MODERN], "requested": version or "legacy"})
        if M + "clientCapabilities" not in params["_meta"]:
            raise Failure(-32602)
    elif any(key.startswith(M) and "task" not in key for key in params.get("_meta", {})):
        raise Failure(-32600)
    match method, options.modern:
        case "initialize", False:
            return {
                "protocolVersion": options.version,
                "capabilities": capabilities,
                "serverInfo": info,
            }
        case "server/discover", True:
            return {
                "supportedVersions": [MODERN],
                "capabilities": capabilities,
                "_meta": {M + "serverInfo": info},
            }
        case "subscriptions/listen", True:
            listens[request["id"]] = params["notifications"]
            accepted = {
                "notifications": params["notifications"],
                "_meta": {M + "subscriptionId": request["id"]},
            }
            send(method="notifications/subscriptions/acknowledged", params=accepted)
            raise Silence
        case "resources/subscribe", False:
            subscribed.add(params["uri"])
            return {}
        case "resources/unsubscribe", False:
            subscribed.discard(params["uri"])
            return {}
        case "ping" | "logging/setLevel", False:
            return {}
        case "tools/list", _:
            return page(params)
        case "resources/list", _:
            return {"resources": [{"uri": "puppet://blob", "name": "blob"}]}
        case "resources/read", _:
            return {"contents": [{"uri": params["uri"], "blob": "AAH/", "mimeType": "image/png"}]}
        case "tools/call", _:
            if params.get("name") not in tools:
                raise Failure(-32602)
            return tools[params["name"]](request, **params.get("arguments", {}))
    raise Failure(-32601)


def answer(request):
    try:
        send(id=request["id"], result=finished(request["method"], serve(request)))
    except Failure as failure:
        code, *data = failure.args
        send(
            id=request["id"],
            error={"code": code, "message": "refused"} | ({"data": data[0]} if data else {}),
        )
    except Silence:
        pass


def main():
    if options.stubborn:
        import signal

        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    write(options.banner.encode())
    journal = options.journal and os.open(options.journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for line in sys.stdin.buffer:
        with reading:
            if journal:
                os.write(journal, line)
        message = json.loads(line) | {"line": line}
        if "method" not in message:
            answers.get(message["id"], SimpleQueue()).put(message)
        elif message["method"] == "notifications/cancelled":
            if options.dies_of_cancellation:
                os._exit(1)
            cancelled.add(message["params"]["requestId"])
            listens.pop(message["params"]["requestId"], None)
        elif message["method"] == "tools/call":
            threading.Thread(target=answer, args=[message], daemon=True).start()
        elif "id" in message:
            answer(message)
    while options.stubborn:
        time.sleep(1)
    os._exit(0)


main()
