"""Batches, the handshake, and who hears what."""

import json

import pytest
from rig import Rig, started
from support import MODERN_META, M, cancellation, reason_of, request, tool_call

from mcpd.core.router import events
from mcpd.core.session.snapshot import Handshake, Snapshot
from mcpd.core.state import Introduction
from mcpd.wire import jsonrpc
from mcpd.wire.framer import Oversize

LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
LOG = {"method": "notifications/message", "params": {"level": "info", "data": "secret"}}


def initialize(rig, client, version="2025-11-25", **capabilities):
    params = {"protocolVersion": version, "capabilities": capabilities}
    rig.client_says(client, request("i", "initialize", params))
    rig.take(client)


def on_stream(rig, call, message):
    line = json.dumps({"jsonrpc": "2.0"} | message).encode()
    rig.feed(events.UpstreamLines([line], b"%d" % call["id"]))


def test_a_batch_gets_one_array_when_its_last_member_has_ended():
    rig, client = started()
    initialize(rig, client, "2025-03-26")
    note = {"method": "notifications/custom"}
    batch = [7, tool_call(1, "a"), note, tool_call(2, "b"), request(3, "initialize"), []]
    rig.client_says(client, batch)
    assert [each["method"] for each in rig.to_server] == [
        "tools/call",
        note["method"],
        "tools/call",
    ]
    rig.reply_to("tools/call", result={})
    assert rig.take(client) == []
    rig.client_says(client, cancellation(1))
    (replies,) = rig.take(client)
    assert [(reply["id"], "result" in reply) for reply in replies] == [
        (None, False),
        (3, False),
        (None, False),
        (2, True),
    ]
    rig.client_says(client, [note])
    assert (rig.take(client), client.retained) == ([], 0)


@pytest.mark.parametrize(("version", "size"), [("2025-06-18", 1), ("2025-03-26", 0)])
def test_an_empty_batch_or_one_of_another_revision_gets_one_error(version, size):
    rig, client = started()
    initialize(rig, client, version)
    rig.client_says(client, [request(1, "ping")] * size)
    (reply,) = rig.take(client)
    assert (reply["id"], reply["error"]["code"], rig.to_server) == (None, -32600, [])


def test_the_replies_of_a_batch_share_max_reply():
    rig, client = started(max_reply=1000)
    initialize(rig, client, "2025-03-26")
    rig.client_says(client, [tool_call(1, "a"), tool_call(2, "b")])
    for call in rig.sent("tools/call"):
        rig.server_says({"id": call["id"], "result": {"text": "x" * 600}})
    ((first, second),) = rig.take(client)
    assert ("result" in first, second["id"], reason_of(second)) == (True, 2, "too_large")


def test_each_member_of_a_servers_batch_finds_its_client():
    rig, first = started()
    for client in (first, second := rig.join()):
        rig.client_says(client, tool_call(1, "t"))
    batch = [{"jsonrpc": "2.0", "id": each["id"], "result": each["id"]} for each in rig.to_server]
    rig.feed(events.UpstreamLines([json.dumps(batch).encode()]))
    assert [rig.take(client)[0]["result"] for client in (first, second)] == [2, 3]
    assert rig.stray == []


def test_a_refused_version_is_tried_again_as_one_that_the_server_names():
    rig = Rig()
    rig.feed(events.UpstreamOpened())
    refusal = {"code": -32602, "message": "no", "data": {"supported": ["2024-11-05", "1.0"]}}
    for method in ("initialize", "initialize", "server/discover"):
        rig.reply_to(method, error=refusal)
    asked = [each["params"]["protocolVersion"] for each in rig.sent("initialize")]
    assert asked == ["2025-11-25", "2024-11-05"]
    assert "it supports 2024-11-05, 1.0" in rig.broken[0]


@pytest.mark.parametrize(("banner", "faults"), [(b"", 1), (b"HTTP/1.1 200 OK\r", 0)])
def test_a_content_length_header_fails_the_start_unless_it_is_a_downloads(banner, faults):
    rig = Rig()
    rig.feed(
        events.UpstreamOpened(), events.UpstreamLines([banner, b"Content-Length: 90\r", b"\r"])
    )
    rig.wait(1)
    assert ["Content-Length" in cause for cause in rig.broken] == [True] * faults


def test_only_the_client_that_was_sent_to_a_url_hears_of_its_completion():
    rig, asked = started()
    refused, other = rig.join(), rig.join()
    for client in (asked, refused, other):
        initialize(rig, client, elicitation={"url": {}})
    rig.client_says(refused, tool_call(1, "t"))
    data = {"elicitations": [{"mode": "url", "elicitationId": "r"}]}
    rig.reply_to("tools/call", error={"code": -32042, "data": data})
    rig.client_says(asked, tool_call(1, "t"))
    rig.server_says(request(0, "elicitation/create", {"mode": "url", "elicitationId": "a"}))
    rig.to_client.clear()
    for id in ("a", "r", "unknown"):
        params = {"elicitationId": id}
        rig.server_says({"method": "notifications/elicitation/complete", "params": params})
    heard = [
        [note["params"]["elicitationId"] for note in rig.take(client)]
        for client in (asked, refused, other)
    ]
    assert heard == [["a"], ["r"], []]


def test_a_modern_servers_log_goes_to_the_one_call_that_it_can_belong_to_or_to_the_log():
    rig, curious = started(modern=True)
    terse, second = rig.join(), rig.join()
    rig.client_says(curious, tool_call("c", "t", MODERN_META | {M + "logLevel": "debug"}))
    rig.client_says(terse, tool_call(1, "t", MODERN_META | {M + "logLevel": "error"}))
    rig.server_says(LOG)
    assert (len(rig.take(curious)), rig.belongs_to[-1]) == (1, b'"c"')
    rig.client_says(second, tool_call(1, "t", MODERN_META | {M + "logLevel": "info"}))
    rig.server_says(LOG)
    assert not rig.to_client and b"secret" in rig.stray[0]


@pytest.mark.parametrize("modern", [False, True])
def test_what_comes_on_a_requests_stream_goes_to_its_client(modern):
    rig, first = started(modern=modern)
    for id, client in enumerate((first, rig.join())):
        initialize(rig, client, elicitation={})
        rig.client_says(client, request("l", "logging/setLevel", {"level": "debug"}))
        rig.client_says(client, tool_call(id, "t"))
    rig.to_client.clear()
    messages = [LOG, {"method": "notifications/custom"}]
    if not modern:
        messages.append(request(0, "elicitation/create", {}))
    for message in messages:
        on_stream(rig, rig.sent("tools/call")[0], message)
    assert [each["method"] for each in rig.take(first)] == [each["method"] for each in messages]
    assert (rig.to_client, rig.belongs_to[-len(messages) :]) == ({}, [b"0"] * len(messages))


@pytest.mark.parametrize(("sampling", "is_asked"), [({}, False), ({"tools": {}}, True)])
def test_sampling_with_tools_takes_that_capability(sampling, is_asked):
    rig, client = started()
    initialize(rig, client, sampling=sampling)
    rig.client_says(client, tool_call(1, "t"))
    rig.server_says(request(0, "sampling/createMessage", {"tools": [{"name": "t"}]}))
    assert bool(rig.take(client)) == is_asked
    assert ("lacks the sampling.tools" in json.dumps(rig.to_server)) != is_asked


def test_a_listen_works_if_the_server_turns_its_id_into_a_string():
    rig, client = started(modern=True)
    rig.client_says(client, request(9, LISTEN, {"_meta": MODERN_META, "notifications": {}}))
    id = str(rig.sent(LISTEN)[0]["id"])
    rig.server_says({"method": ACKNOWLEDGED, "params": {"_meta": {M + "subscriptionId": id}}})
    rig.server_says({"id": id, "result": {}})
    acknowledged, ended = rig.take(client)
    assert (acknowledged["params"]["_meta"], ended["id"]) == ({M + "subscriptionId": 9}, 9)


@pytest.mark.parametrize(
    ("wanted", "wakes"), [({"taskIds": ["t"]}, True), ({"toolsListChanged": True}, False)]
)
def test_a_listen_wakes_a_sleeping_server_unless_it_is_for_lists_alone(wanted, wakes):
    rig = Rig(keep_lists=True)
    cached = Snapshot(Handshake("2026-07-28", True, b'{"capabilities":{"tools":{}}}'))
    rig.feed(events.CatalogOutdated(cached), events.AvailabilityChanged(None, is_asleep=True))
    client = rig.join()
    rig.client_says(client, request(1, LISTEN, {"_meta": MODERN_META, "notifications": wanted}))
    assert (rig.router.first_waiting is client, not rig.take(client)) == (wakes, wakes)


def test_a_lack_of_memory_for_a_reply_fails_that_call_alone(monkeypatch):
    respond = jsonrpc.response

    def respond_if_small(id, ok, body):
        if len(body) > 1000:
            raise MemoryError
        return respond(id, ok, body)

    monkeypatch.setattr(jsonrpc, "response", respond_if_small)
    rig, client = started()
    for size in (2000, 1):
        rig.client_says(client, tool_call(size, "t"))
        rig.reply_to("tools/call", result={"text": "x" * size})
    failed, answered = rig.take(client)
    assert "no memory" in failed["error"]["message"] and answered["result"] == {"text": "x"}


def test_kill_gives_an_open_listen_its_closing_result(mcpd):
    mcpd.puppet()
    wire = mcpd.wire()
    wire.send(request(1, LISTEN, {"_meta": MODERN_META, "notifications": {}}))
    wire.expect(ACKNOWLEDGED)
    mcpd("kill", "p")
    assert wire.reply(1)["result"] == {"resultType": "complete", "_meta": {M + "subscriptionId": 1}}


@pytest.mark.parametrize(("forward_cancel", "later"), [(True, 2), (False, 31)])
def test_what_a_cancelled_call_may_have_logged_reaches_no_other_client(forward_cancel, later):
    rig, gone = started(modern=True, forward_cancel=forward_cancel)
    for client in (gone, other := rig.join()):
        rig.client_says(client, tool_call(1, "t", MODERN_META | {M + "logLevel": "info"}))
    rig.leave(gone)
    rig.wait(later - 1.5)
    rig.server_says(LOG)
    assert not rig.to_client and b"secret" in rig.stray[0]
    rig.wait(1.5)
    rig.server_says(LOG)
    assert len(rig.take(other)) == 1


def test_a_subscription_that_a_legacy_server_refused_to_a_listen_is_refused_again():
    rig, listener = started({"resources": {"subscribe": True}})
    wanted = {"resourceSubscriptions": ["u"]}
    rig.client_says(listener, request(1, LISTEN, {"_meta": MODERN_META, "notifications": wanted}))
    refusal = {"code": -32002, "message": "no such resource"}
    rig.reply_to("resources/subscribe", error=refusal)
    rig.client_says(client := rig.join(), request(1, "resources/subscribe", {"uri": "u"}))
    rig.reply_to("resources/subscribe", error=refusal)
    assert rig.take(client)[0].get("error") == refusal
    assert "no such resource" in rig.notes[0]


def oversize(message):
    line = json.dumps({"jsonrpc": "2.0"} | message).encode()
    return events.UpstreamLines([Oversize(line, line, 2000)])


def test_a_reply_that_is_too_large_fails_its_call_if_the_id_became_a_string():
    rig, client = started(max_reply=1000)
    rig.client_says(client, tool_call(1, "t"))
    rig.feed(oversize({"id": str(rig.to_server[0]["id"]), "result": {}}))
    assert [reason_of(reply) for reply in rig.take(client)] == ["too_large"]


def test_a_question_that_is_too_large_gets_an_error():
    rig, _ = started(max_reply=1000)
    rig.feed(oversize({"method": "notifications/message", "params": {}}))
    rig.feed(oversize({"id": 7, "method": "sampling/createMessage", "params": {}}))
    rig.feed(oversize({"id": 8, "rows": []}))
    assert [(reply["id"], reason_of(reply)) for reply in rig.to_server] == [(7, "too_large")]


@pytest.mark.parametrize("is_exclusive", [False, True])
def test_a_server_that_got_a_clients_own_handshake_can_poll_that_clients_task(is_exclusive):
    own = Introduction(False, b'{"sampling":{},"tasks":{}}')
    rig, client = started(introduction=own, is_exclusive=is_exclusive)
    initialize(rig, client, sampling={}, tasks={})
    rig.client_says(client, tool_call(1, "t"))
    rig.server_says(request("q", "tasks/get", {"taskId": "k"}))
    (poll,) = rig.take(client)
    rig.client_says(client, {"id": poll["id"], "result": {"status": "working"}})
    assert (poll["method"], rig.to_server[-1]["result"]) == ("tasks/get", {"status": "working"})


def test_only_a_client_that_is_being_asked_can_report_progress_to_the_server():
    rig, client = started()
    initialize(rig, client, sampling={})
    rig.client_says(client, tool_call(1, "t"))
    rig.server_says(request("q", "sampling/createMessage", {"_meta": {"progressToken": "p"}}))
    for number, sender in enumerate((client, rig.join())):
        progress = {"progressToken": "p", "progress": number}
        rig.client_says(sender, {"method": "notifications/progress", "params": progress})
    assert [note["params"]["progress"] for note in rig.sent("notifications/progress")] == [0]
