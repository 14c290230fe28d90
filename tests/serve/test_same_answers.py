"""A server's socket, a group's and `serve` give the same answers to good and bad messages."""

import json

from serve_support import Legacy, Serve
from support import MODERN_META, cancellation, request, tool_call

NOTE = {"jsonrpc": "2.0", "method": "notifications/any"}


def call(id, meta=None):
    return tool_call(id, "TOOL:echo", meta, message="é")


ANSWERED = [
    call(1),
    call("a\ttab"),
    call(2, meta={"progressToken": None}),
    tool_call(3, "TOOL:fail"),
    {"id": 4, "method": "ping"},
    b"\xef\xbb\xbf" + json.dumps(request(5, "ping")).encode() + b"\r",
    request(6, "ping", []),
    request(7, "ping", {"_meta": 1}),
    request(None, "ping"),
    request([], "ping"),
    request(8, 8),
    request(9, "ping") | {"jsonrpc": "1.0"},
    {},
    b"7",
    b"{",
    b'{"id":10,"method":"ping","params":{"a":NaN}}',
    b'{"id":11,"method":"ping","params":{"a":"\xff"}}',
    b'{"id":12,"method":"ping","params":{"a":%b}}' % (b"[" * 5000 + b"]" * 5000),
    [],
    [7],
    [[], {"id": 13}],
    [call(14), NOTE, request(15, "ping")],
    [call(16), 7, request(17, "ping", [])],
    [request(18, "initialize", {}), call(19, meta=MODERN_META)],
    [tool_call(20, "TOOL:wait"), cancellation(20), call(21)],
    [request(22, "ping")] + [NOTE] * 10_000,
]


def lines_for(prefix, messages):
    lines = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in messages)
    return [line.replace(b"TOOL:", prefix) for line in lines]


def in_order(answer):
    """The replies of a batch may come in any order."""
    return sorted(answer, key=json.dumps) if isinstance(answer, list) else answer


def test_the_socket_a_group_and_serve_agree(mcpd):
    mcpd.puppet()
    with Serve(mcpd) as serve:
        for version in ("2025-03-26", "2025-11-25"):
            has_batches = version == "2025-03-26"
            silent = [NOTE, {"id": 99, "result": {}}] + [[NOTE]] * has_batches
            answered = ANSWERED + [[NOTE]] * (not has_batches)
            by_route = {}
            for name, prefix in (("p", b""), ("@all", b"p__")):
                wire, session = mcpd.wire(name), Legacy(serve, name, version)
                wire.initialize(version)
                for line in lines_for(prefix, silent):
                    wire.send(line)
                    assert session.post(line).status == 202
                on_socket = by_route[name] = []
                over_http = by_route[f"serve {name}"] = []
                for line in lines_for(prefix, answered):
                    wire.send(line)
                    on_socket.append(in_order(wire.until(lambda each: "method" not in each)))
                    over_http.append(in_order(session.post(line).last()))
            assert by_route == dict.fromkeys(by_route, by_route["p"])
            batches = [each for each in by_route["p"] if isinstance(each, list)]
            assert len(batches) == (6 if has_batches else 0)
