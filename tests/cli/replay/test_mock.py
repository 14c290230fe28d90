import json
import subprocess
import sys

import pytest
from support import MCPD, MODERN_META, ROOT, everything, json_lines, request, text_of, tool_call

from mcpd.cli.replay import mock_server, script
from mcpd.wire import jsontext

SDK_CLIENT = ROOT / "tests" / "sdk_clients" / "python_sdk.py"


@pytest.fixture
def mock_of(tmp_path):
    """Makes a mock from pairs of a request and its result. It takes and returns plain data."""

    def make(*pairs):
        entries = []
        for message, result in pairs:
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
            entries.append({"client": "c1", "direction": "client_to_server", "message": message})
            entries.append({"client": "c1", "direction": "server_to_client", "message": reply})
        (tmp_path / "capture").write_text("\n".join(map(json.dumps, entries)))
        mock = mock_server.Mock(script.read(str(tmp_path / "capture")))

        def ask(message):
            line = message if isinstance(message, bytes) else json.dumps(message).encode()
            return json.loads(jsontext.dumps(mock.reply_to(line)))

        return ask

    return make


def test_equal_requests_get_their_answers_in_turn_and_then_the_last(mock_of):
    ask = mock_of(
        (tool_call(1, "next", a=1, b="x"), {"n": 1}),
        (tool_call(2, "next", a=2**64 + 1), {"n": "big"}),
        (tool_call(3, "next", {"progressToken": 3}, a=1, b="x"), {"n": 2}),
    )
    assert ask(tool_call("z", "next", a=2**64 + 1)) == {
        "jsonrpc": "2.0",
        "id": "z",
        "result": {"n": "big"},
    }
    again = tool_call(9, "next", {"other": 1}, b="x", a=1.0)
    assert [ask(again)["result"]["n"] for _ in range(3)] == [1, 2, 2]
    assert "error" in ask(tool_call(1, "next", a=2**64))
    assert "error" in ask(tool_call(1, "next", a="1", b="x"))


def test_anything_else_is_shown_the_nearest_recorded_request(mock_of):
    ask = mock_of(
        (tool_call(1, "time", zone="Asia/Tokyo"), {}),
        (tool_call(2, "time", zone="Europe/Paris"), {}),
        (tool_call(3, "weather", zone="Europe/Rome"), {}),
    )
    error = ask(tool_call(1, "time", zone="Europe/Rome"))["error"]
    assert error["code"] == -32602 and '{"zone":"Europe/Paris"}' in error["message"]
    assert ask(request(1, "prompts/list"))["error"]["code"] == -32601


def test_a_capture_without_its_handshake_serves_both_eras(mock_of):
    ask = mock_of((request(1, "tools/list"), {"tools": []}))
    hello = ask(request(1, "initialize", {"protocolVersion": "2025-03-26"}))["result"]
    assert (hello["protocolVersion"], hello["capabilities"]) == ("2025-03-26", {"tools": {}})
    assert ask(request(2, "tools/list", {}))["result"] == {"tools": []}
    modern = ask(request(3, "tools/list", {"_meta": MODERN_META}))["result"]
    assert (modern["resultType"], modern["ttlMs"]) == ("complete", 0)


def test_bad_lines_get_errors_and_notifications_nothing(mock_of):
    ask = mock_of((tool_call(1, "t"), {}))
    assert [ask(line)["error"]["code"] for line in (b"{oops", b"\xff", b"7", b"[]")] == [
        *(-32700, -32700, -32600, -32600)
    ]
    note = {"method": "notifications/initialized"}
    assert ask(note) is None
    assert ask([note, request(4, "ping")]) == [{"jsonrpc": "2.0", "id": 4, "result": {}}]


def test_a_file_that_is_no_capture_is_refused(mcpd):
    (mcpd.folder / "empty").write_text("\n")
    assert "nothing to answer from" in mcpd("mock", "empty", status=2).stderr
    assert "missing: No such file" in mcpd("mock", "missing", status=2).stderr


@pytest.mark.slow
def test_a_real_servers_capture_satisfies_an_sdk_client_and_replay(mcpd):
    mcpd("new", "real", "--", *everything())
    calls = [["echo", {"message": "one"}], ["get-sum", {"a": 1, "b": 2}]]
    sent = [json.dumps(tool_call(1, tool, **arguments)) for tool, arguments in calls]
    texts = list(map(text_of, json_lines(mcpd("send", "real", *sent).stdout)))
    tools = mcpd.json("tools", "real", "--json")
    capture = mcpd.folder / "capture.jsonl"
    capture.write_text(mcpd("capture", "real").stdout)

    mcpd("new", "fake", "--", MCPD, "mock", capture)
    assert "none different" in mcpd("replay", "fake", capture).stderr
    mcpd("daemon", "stop")

    client = subprocess.run(
        [sys.executable, SDK_CLIENT, "auto", MCPD, "mock", capture],
        input="".join(f"{json.dumps(call)}\n" for call in reversed(calls)),
        env=mcpd.env,
        capture_output=True,
        text=True,
        check=True,
    )
    listed, *answers = json_lines(client.stdout)
    assert listed["tools"] == len(tools)
    assert [answer["text"] for answer in answers] == texts[::-1]
    assert not mcpd.daemons()


def test_a_modern_servers_capture_replays_without_a_difference(mcpd):
    mcpd.puppet("p", "--modern")
    mcpd("call", "p", "echo", "message=x")
    mcpd("tools", "p")
    (mcpd.folder / "capture").write_text(mcpd("capture", "p").stdout)
    mcpd("new", "fake", "--", MCPD, "mock", "capture")
    assert mcpd.status("fake")["protocol"] == "2026-07-28"
    assert "none different" in mcpd("replay", "fake", "capture").stderr
