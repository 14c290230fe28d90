import json
import random
from collections import Counter

import pytest
from support import (
    MODERN_META,
    PUPPET,
    SERVERS,
    M,
    cancellation,
    everything,
    is_alive,
    outside,
    reason_of,
    request,
    text_of,
    time_server,
    tool_call,
    wait_for,
)


@pytest.mark.slow
@pytest.mark.parametrize("era", [[], ["--modern"]])
def test_fifty_clients_with_the_same_ids_and_tokens_get_only_their_own(mcpd, era):
    mcpd.puppet("p", *era)
    wires, chance = mcpd.wires("p", 50), random.Random(1)
    for batch in range(0, 200, 20):
        ids = range(batch, batch + 20)
        for n, wire in enumerate(wires):
            meta = MODERN_META if n % 2 else {}
            wire.send(
                *(
                    tool_call(
                        id,
                        "echo",
                        meta | {"progressToken": id},
                        message=f"{n} {id}",
                        steps=1,
                        delay=chance.random() / 50,
                    )
                    for id in ids
                )
            )
        for n, wire in enumerate(wires):
            got = [wire.receive() for _ in range(40)]
            replies = Counter((m["id"], text_of(m)) for m in got if "id" in m)
            notes = Counter(
                (m["params"]["progressToken"], m["params"]["message"]) for m in got if "id" not in m
            )
            assert replies == notes == Counter((id, f"{n} {id}") for id in ids)
    assert [wire.ask("ping")["result"] for wire in wires] == [{}] * 50
    assert not any(wire.heard for wire in wires)


def test_ids_and_values_come_back_exactly(mcpd):
    mcpd.puppet()
    wire, arguments = mcpd.wire(), b'{"z":1.10,"a":123456789012345678901234567890,"s":"\\ud800"}'
    for id in (b"0", b'"0"', b"9007199254740993", b'"\\u00e9"', b"-1"):
        wire.send(
            b'{"id":%b,"extra":1,"method":"tools/call","params":{"name":"mirror","arguments":%b}}'
            % (id, arguments)
        )
        line = wire.reader.readline()
        assert line.startswith(b'{"jsonrpc":"2.0","id":%b,"result"' % id)
        seen = text_of(json.loads(line)).encode()
        assert arguments in seen and b"extra" not in seen
    assert [message["id"] for message in mcpd.journal() if "id" in message] == [1, 2, 3, 4, 5, 6]


def test_no_client_can_harm_another(mcpd):
    mcpd.puppet()
    victim, rogue = mcpd.wires("p", 2)
    gate = mcpd.folder / "gate"
    victim.send(tool_call(1, "wait", path=str(gate)))
    victim.ask("resources/subscribe", {"uri": "u"})
    rogue.initialize()
    rogue.initialize()
    rogue.ask("resources/subscribe", {"uri": "u"})
    rogue.ask("resources/unsubscribe", {"uri": "u"})
    rogue.send(
        *(cancellation(id) for id in range(5)), *({"id": id, "result": {}} for id in range(5))
    )
    rogue.send({"method": "tools/call", "params": {"name": "crash"}}, {"method": "initialize"})
    refused = {
        b"{oops": (None, -32700),
        b'[{"id":1,"method":"ping"}]': (None, -32600),
        b"7": (None, -32600),
        b'{"id":null,"method":"ping"}': (None, -32600),
        b'{"id":2}': (2, -32600),
        b'{"id":3,"method":"ping","params":[]}': (3, -32602),
        b'{"id":4,"method":"ping","params":{"a":NaN}}': (4, -32700),
        b'{"method":"ping","params":{"a":"\xff"},"id":5}': (5, -32700),
        b'{"id":6,"method":"ping","params":{"_meta":1}}': (6, -32602),
        b'{"id":7,"method":"tools/call"}': (7, -32602),
    }
    rogue.send(*refused)
    assert [((reply := rogue.receive())["id"], reply["error"]["code"]) for _ in refused] == list(
        refused.values()
    )
    rogue.send(b'\xef\xbb\xbf{"id":8,\r"method":"ping","params":null}\r')
    assert rogue.reply(8)["result"] == {}
    assert list(mcpd.journal()[-1]) == ["jsonrpc", "id", "method"]
    rogue.call("touch", uri="u")
    rogue.close()
    gate.touch()
    assert text_of(victim.reply(1)) == "released"
    assert victim.heard_of("notifications/resources/updated")
    assert [message.get("method") for message in mcpd.journal()] == [
        *(
            "initialize",
            "notifications/initialized",
            "tools/call",
            "resources/subscribe",
            "ping",
            "tools/call",
        )
    ]
    victim.close()
    wait_for(lambda: mcpd.journal(method="resources/unsubscribe"))


@pytest.mark.slow
def test_a_request_that_would_deafen_server_everything_is_refused(mcpd):
    mcpd("new", "all", "--", *everything())
    wire = mcpd.wire("all")
    reply = wire.call("echo", message="x" * (11 << 20))
    assert reason_of(reply) == "too_large" and "max_request" in reply["error"]["message"]
    assert text_of(wire.call("echo", message="hi")) == "Echo: hi"


@pytest.mark.slow
def test_the_time_server_outlives_a_hundred_clients_that_leave_mid_call(mcpd):
    mcpd("new", "time", "--", *time_server())
    pid = mcpd.status("time")["pid"]
    for wire in mcpd.wires("time", 100):
        wire.send(*(tool_call(id, "get_current_time", timezone="UTC") for id in range(5)))
        wire.close()
    wait_for(lambda: mcpd.status("time")["clients"] == 0)
    for _ in range(20):
        assert "UTC" in mcpd("call", "time", "get_current_time", "timezone=UTC").stdout
    assert mcpd.status("time")["pid"] == pid


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_server_dies_of_a_cancellation_at_most_once(mcpd, real):
    command = (
        [outside("sdk-1.10/bin/python"), SERVERS / "sdk1_server.py"]
        if real
        else [*PUPPET, "--dies-of-cancellation"]
    )
    slow = (
        {"name": "nap", "arguments": {"seconds": 1}}
        if real
        else {"name": "echo", "arguments": {"delay": 1}}
    )
    mcpd("new", "p", "--", *command)
    wire = mcpd.wire()
    wire.send(
        request(1, "tools/call", slow | {"arguments": dict.fromkeys(slow["arguments"], 600)}),
        cancellation(1),
    )
    wait_for(lambda: "died of a cancellation" in mcpd("logs", "p").stdout)
    for _ in range(2):
        wire.send(request(1, "tools/call", slow), cancellation(1))
        assert "result" in wire.ask("tools/call", slow)
    assert mcpd.status()["restarts"] == 1


def test_a_question_reaches_neither_of_two_callers(mcpd):
    mcpd.puppet()
    first, second = mcpd.wires("p", 2)
    for wire in (first, second):
        wire.initialize(elicitation={})
    first.send(tool_call(1, "wait"))
    first.ask("ping")
    assert "mcpd set p serialize=true" in text_of(second.call("ask"))
    first.send(cancellation(1))  # it still counts, until it is answered
    first.ask("ping")
    assert "mcpd set p serialize=true" in text_of(second.call("ask"))
    first.ask("ping")
    assert first.heard == second.heard == []
    assert "mcpd set p serialize=true" in mcpd("logs", "p").stdout


def test_serialize_gives_each_caller_its_own_question(mcpd):
    mcpd.puppet(serialize=True)
    wires = mcpd.wires("p", 3)
    for n, wire in enumerate(wires):
        wire.initialize(sampling={}, elicitation={})
        wire.send(tool_call(1, "ask", message=f"for {n}"))
        wait_for(lambda n=n: mcpd.status()["in_flight"] == n + 1)
    for n, wire in enumerate(wires):
        question = wire.expect("elicitation/create")
        assert question["params"]["message"] == f"for {n}"
        assert text_of(wire.call("echo", message="meanwhile")) == "meanwhile"
        wire.send({"id": question["id"], "result": {"n": n}})
        assert json.loads(text_of(wire.reply(1))) == [{"n": n}]


def test_log_levels_are_per_client(mcpd):
    mcpd.puppet()
    quiet, curious, unset, modern = wires = mcpd.wires("p", 4)
    quiet.ask("logging/setLevel", {"level": "error"})
    curious.ask("logging/setLevel", {"level": "debug"})
    unset.initialize()
    for level in ("debug", "warning", "alert"):
        modern.ask(
            "tools/call",
            {
                "name": "log",
                "arguments": {"level": level},
                "_meta": MODERN_META | {M + "logLevel": "info"},
            },
        )
    for wire in wires[:3]:
        wire.ask("ping")
    assert [[note["params"]["level"] for note in wire.heard] for wire in wires] == [
        ["alert"],
        ["debug", "warning", "alert"],
        ["debug", "warning", "alert"],
        ["warning", "alert"],
    ]
    assert [message["params"]["level"] for message in mcpd.journal(method="logging/setLevel")] == [
        "error",
        "debug",
    ]


def test_messages_about_a_task_go_to_its_creator(mcpd):
    mcpd.puppet()
    creator, other = mcpd.wires("p", 2)
    creator.initialize(elicitation={})
    creator.ask(
        "tools/call",
        {"name": "result", "arguments": {"value": {"task": {"taskId": "t"}}}, "task": {}},
    )
    status = {"jsonrpc": "2.0", "method": "notifications/tasks/status", "params": {"taskId": "t"}}
    question = request("q", "elicitation/create", {"_meta": {M + "related-task": {"taskId": "t"}}})
    other.call("raw", out=f"{json.dumps(status)}\n{json.dumps(question)}\n")
    assert [creator.receive()["method"] for _ in range(2)] == [status["method"], question["method"]]
    assert other.heard == []


@pytest.mark.parametrize("era", [[], ["--modern"]])
def test_roots_are_answered_by_the_daemon(mcpd, era):
    mcpd.puppet("p", *era, roots=[".", "/a b"])
    (answer,) = mcpd.json("call", "p", "ask", "method=roots/list")
    assert [root["uri"] for root in answer["roots"]] == [mcpd.folder.as_uri(), "file:///a%20b"]
    mcpd.puppet("bare")
    declared = [mcpd.journal(name)[0]["params"]["capabilities"].keys() for name in ("p", "bare")]
    assert declared == [{"elicitation", "sampling", "roots"}, {"elicitation", "sampling"}]


def test_share_cwd_runs_one_process_for_each_directory(mcpd):
    mcpd.puppet(share="cwd")
    here, there, again = (
        mcpd.json("call", "p", "about", cwd=cwd) for cwd in (mcpd.folder, "/", "/")
    )
    assert (here["cwd"], there["cwd"]) == (str(mcpd.folder), "/")
    assert here["pid"] != there["pid"] == again["pid"]
    assert json.loads(text_of(mcpd.wire().call("about")))["pid"] == here["pid"]
    (entry,) = mcpd.json("ls", "--json")
    assert (entry["instances"], entry["pid"], entry["state"]) == (2, None, "ready")


def test_share_none_runs_one_process_for_each_connection(mcpd):
    mcpd.puppet(share="none")
    hosts = [mcpd.connect("p", cwd="/") for _ in range(2)]
    first, second = (json.loads(text_of(host.call("about"))) for host in hosts)
    assert first["pid"] != second["pid"] and first["cwd"] == "/"
    hosts[0].close()
    wait_for(lambda: not is_alive(first["pid"]))
    assert is_alive(second["pid"])
    started = len(mcpd.journal(method="initialize"))
    mcpd("call", "p", "echo")
    assert len(mcpd.journal(method="initialize")) == started + 1


def test_an_idle_server_stops_and_starts_again_for_its_client(mcpd):
    mcpd.puppet(idle_timeout="300ms")
    wire = mcpd.wire()
    wire.send(request("l", "subscriptions/listen", {"_meta": MODERN_META, "notifications": {}}))
    assert text_of(wire.call("echo", message="busy is not idle", delay=0.8)) == "busy is not idle"
    mcpd.wait_for_state("p", "stopped")
    starts = len(mcpd.journal(method="initialize"))
    assert wire.initialize()["result"]["serverInfo"]["name"] == "puppet"
    assert wire.ask("tools/list")["result"]["tools"] and wire.ask("ping")["result"] == {}
    assert len(mcpd.journal(method="initialize")) == starts
    assert text_of(wire.call("echo", message="awake")) == "awake"
    assert len(mcpd.journal(method="initialize")) == starts + 1


def test_roots_outlast_a_start_of_a_running_server(mcpd):
    mcpd.puppet(roots=["/a"])
    mcpd("start", "p")
    assert mcpd.json("call", "p", "ask", "method=roots/list")[0]["roots"][0]["uri"] == "file:///a"


def test_the_question_of_a_departed_clients_task_reaches_nobody(mcpd):
    mcpd.puppet()
    other = mcpd.wire()
    other.initialize(elicitation={})
    question = request("q", "elicitation/create", {"_meta": {M + "related-task": {"taskId": "t"}}})
    other.call("raw", out=f"{json.dumps(question)}\n")
    assert other.heard == []


def test_share_none_keeps_no_process_for_a_client_that_only_notified(mcpd):
    mcpd.puppet(share="none")
    mcpd("send", "p", '{"method":"notifications/custom"}')
    wait_for(lambda: mcpd.status()["state"] == "stopped" and len(mcpd.processes()) == 1)


def test_a_change_of_share_answers_what_waits_and_strands_no_process(mcpd):
    mcpd.configure(p={"command": ["sh", "-c", "cat >/dev/null"]})
    wire = mcpd.wire()
    wire.send(request(1, "ping"))
    wait_for(lambda: mcpd.status()["in_flight"])
    mcpd.configure(p={"command": PUPPET, "share": "cwd"})
    mcpd("reload")
    assert reason_of(wire.reply(1)) == "server_unavailable"
    wait_for(lambda: mcpd.status()["state"] == "stopped" and len(mcpd.processes()) == 1)
    mcpd("call", "p", "echo")


def test_a_call_that_waits_for_its_retry_is_not_idle_and_can_be_cancelled(mcpd):
    mcpd.puppet(idle_timeout="200ms", serialize=True)
    mcpd.puppet("clock", idle_timeout="1s")
    asker, other = mcpd.wires("p", 2)
    asker.send(tool_call(1, "ask", MODERN_META))
    assert asker.reply(1)["result"]["resultType"] == "input_required"
    mcpd("call", "clock", "echo")
    mcpd.wait_for_state("clock", "stopped")
    assert mcpd.status()["state"] == "ready"
    asker.send(cancellation(1))
    assert text_of(other.call("echo", message="my turn")) == "my turn"


def test_a_paused_client_can_still_answer_a_question(mcpd):
    mcpd.puppet(serialize=True)
    asked, other = mcpd.wires("p", 2)
    gate = mcpd.folder / "gate"
    asked.initialize(elicitation={})
    asked.send(tool_call(1, "ask", after=str(gate)))
    wait_for(lambda: mcpd.status()["in_flight"] == 1)
    other.send(tool_call(1, "echo"))
    wait_for(lambda: mcpd.status()["in_flight"] == 2)
    asked.send(tool_call(2, "echo", message="x" * (5 << 20)))
    wait_for(lambda: mcpd.status()["in_flight"] == 3)
    gate.touch()
    asked.send({"id": asked.expect("elicitation/create")["id"], "result": {}})
    assert all("result" in reply for reply in (asked.reply(1), other.reply(1), asked.reply(2)))
