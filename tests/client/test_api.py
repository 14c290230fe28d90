import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MODERN_META, PUPPET, is_alive, request, time_server, tool_call, wait_for

from mcpd import Client, McpdError


def text(result):
    return result["content"][0]["text"]


def failure(function, *arguments, **options):
    with pytest.raises(McpdError) as caught:
        function(*arguments, **options)
    return caught.value


@pytest.mark.slow
def test_starts_the_daemon_lists_and_calls_a_real_server(mcpd, client):
    mcpd.configure(time={"command": time_server()})
    assert "Asia/Tokyo" in text(client.call("time", "get_current_time", {"timezone": "Asia/Tokyo"}))
    assert [(s["name"], s["state"], s["clients"]) for s in client.servers()] == [
        ("time", "ready", 1)
    ]
    client.close()
    wait_for(lambda: client.servers()[0]["clients"] == 0)


def test_send_returns_the_whole_reply(mcpd, client):
    mcpd.puppet()
    assert client.send("p", {"id": "x", "method": "ping"}) == {
        "jsonrpc": "2.0",
        "id": "x",
        "result": {},
    }
    assert client.send("p", '{\n "id": 9007199254740993,\n "method": "ping"\n}')["id"] == 2**53 + 1
    assert client.send("p", request(1, "nope"))["error"]["code"] == -32601
    assert client.send("p", {"method": "notifications/custom"}) is None
    assert wait_for(lambda: mcpd.journal("p", "notifications/custom"))
    listen = request(2, "subscriptions/listen", {"notifications": {}, "_meta": MODERN_META})
    assert client.send("p", listen)["method"] == "notifications/subscriptions/acknowledged"


def test_every_failure_is_an_mcpd_error(mcpd, client):
    mcpd.puppet(max_request=1000)
    assert str(failure(client.call, "p", "fail")) == "it failed"
    for reason, function, *arguments in [
        ("tool_error", client.call, "p", "fail"),
        ("server_error", client.call, "p", "nothing"),
        ("server_error", client.call, "p", "result", {"value": 1}),
        ("unknown_server", client.call, "q", "echo"),
        ("unknown_server", client.capture, "q"),
        ("too_large", client.call, "p", "echo", {"message": "x" * 2000}),
        ("bad_input", client.call, "p", "echo", {"message": float("nan")}),
        ("bad_input", client.call, "p", "echo", {"message": b"bytes"}),
        ("bad_input", client.send, "p", "{"),
        ("bad_input", client.send, "p", {"id": 1}),
        ("bad_input", client.send, "p", {"id": None, "method": "ping"}),
        ("server_exited", client.send, "p", tool_call(1, "crash")),
    ]:
        assert failure(function, *arguments).reason == reason, arguments
    assert text(client.call("p", "echo", {"message": "still here"})) == "still here"


def test_a_timeout_cancels_the_call(mcpd, client):
    mcpd.puppet()
    with Client(timeout=1) as hasty:
        assert failure(hasty.call, "p", "wait").reason == "timeout"
        assert wait_for(lambda: mcpd.journal("p", "notifications/cancelled"))


def test_a_question_is_refused_not_left_open(mcpd, client):
    mcpd.puppet()
    params = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
    client.send("p", request(0, "initialize", params))
    assert "answers no questions" in text(client.call("p", "ask"))


def test_it_keeps_its_session_and_outlives_the_daemon(mcpd, client):
    mcpd.configure(p={"command": PUPPET, "share": "none"})
    about = text(client.call("p", "about"))
    assert text(client.call("p", "about")) == about
    mcpd("daemon", "restart")
    assert text(client.call("p", "about")) != about


def test_threads_get_their_own_answers(mcpd, client):
    mcpd.puppet()
    words = [str(number) for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda word: client.call("p", "echo", {"message": word}), words)
    assert list(map(text, results)) == words


def test_follows_a_capture_from_the_moment_of_asking(mcpd, client):
    mcpd.puppet()
    entries = client.capture("p", last=0, follow=True)
    client.call("p", "echo", {"message": "hi"})
    sent, received = next(entries), next(entries)
    assert (sent["direction"], text(received["message"]["result"])) == ("client_to_server", "hi")
    assert list(client.capture("p", last=2)) == [sent, received]
    assert list(client.capture("p", since=sent["seq"])) == [received]
    mcpd("kill", "p")
    assert list(entries) == []


def test_is_told_what_the_capture_has_lost(mcpd, client):
    mcpd.puppet(capture_size=5000)
    client.call("p", "big", {"size": 10_000})
    missed = []
    entries = list(client.capture("p", on_missed=lambda *span: missed.append(span)))
    assert missed == [(entries[-1]["seq"] + 1,) * 2]


def test_loads_at_first_use_and_without_the_command_line():
    script = """
import sys, mcpd
assert "mcpd.client" not in sys.modules and not hasattr(mcpd, "Nothing")
from mcpd import *
assert Client.__module__ == "mcpd.client.api" and "mcpd.cli" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tools_come_from_every_page_and_a_request_gets_its_id(mcpd, client):
    mcpd.puppet()
    assert client.tools("p") == mcpd.json("tools", "p", "--json")
    assert {"echo", "typed"} <= {tool["name"] for tool in client.tools("p")}
    assert client.send("p", {"method": "ping"})["result"] == {}


def test_each_session_keeps_a_process_of_its_own_until_it_is_ended(mcpd, client):
    def pid(of):
        return json.loads(text(of.call("p", "about")))["pid"]

    mcpd.puppet()
    with Client(session="a") as first, Client(session="b") as second:
        own, shared = pid(first), pid(client)
        assert len({own, pid(second), shared}) == 3
    about = json.dumps(tool_call(1, "about"))
    for command in ("send", "connect"):
        reply = mcpd.json(command, "p", "--session", "a", input=about)
        assert json.loads(text(reply["result"]))["pid"] == own
    Client(session="a").end_session("p")
    wait_for(lambda: not is_alive(own))
    assert pid(client) == shared
    assert "no session" in str(failure(client.end_session, "p"))


def test_the_refusal_of_a_notification_is_not_the_next_answer(mcpd, client):
    mcpd("new", "p", "--", *PUPPET)
    for _ in range(20):  # The refusal has to come after the next request has been sent.
        client.send("p", {"jsonrpc": "1.0", "method": "notifications/x"})
        assert client.send("p", {"method": "ping"})["result"] == {}
