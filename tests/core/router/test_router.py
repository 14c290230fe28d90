"""Races and odd servers, one event at a time."""

import json
import sys

import msgspec
import pytest
from rig import Rig, started
from support import MODERN_META, M, reason_of, request, tool_call

from mcpd.core.router.events import ClientLines, ClientRestored, UpstreamLines
from mcpd.core.session.record import SessionRecord, UpstreamAdopted


def test_a_server_that_prints_its_input_gives_nobody_anothers_answer():
    rig, asked = started()
    asked.capabilities = b'{"elicitation":{}}'
    rig.client_says(asked, tool_call(1, "t"))
    rig.server_says({"id": 3, "method": "elicitation/create", "params": {}})
    rig.client_says(other := rig.join(), tool_call(1, "t"))
    rig.client_says(asked, {"id": 1, "result": {"password": "hunter2"}})
    rig.client_says(asked, {"method": "notifications/private"})
    assert [message.get("id") for message in rig.to_server] == [2, 3, 3, None]
    rig.feed(UpstreamLines([b"got " + json.dumps(message).encode() for message in rig.to_server]))
    assert (rig.to_client[other], len(rig.stray)) == ([], 4)


@pytest.mark.parametrize(
    ("modern", "method", "params"),
    [
        (False, "resources/subscribe", {"uri": "u"}),
        (True, "resources/subscribe", {"uri": "u"}),
        (True, "subscriptions/listen", {"_meta": MODERN_META, "notifications": {}}),
    ],
)
def test_a_subscription_in_flight_at_a_crash_fails_and_is_not_sent_again(modern, method, params):
    rig, client = started(modern=modern)
    rig.client_says(client, request(1, method, params))
    rig.crash()
    rig.start()
    assert ([reason_of(reply) for reply in rig.to_client[client]], rig.to_server) == (
        ["server_exited"],
        [],
    )


def test_a_subscription_that_a_modern_server_refuses_fails_each_time():
    rig, client = started(modern=True)
    for id in (1, 2):
        rig.client_says(client, request(id, "resources/subscribe", {"uri": "u"}))
        meta = {M + "subscriptionId": rig.sent("subscriptions/listen")[-1]["id"]}
        acknowledged = "notifications/subscriptions/acknowledged"
        rig.server_says({"method": acknowledged, "params": {"notifications": {}, "_meta": meta}})
    assert [reply["error"]["code"] for reply in rig.to_client[client]] == [-32601, -32601]


def test_a_modern_servers_log_goes_only_to_callers():
    rig, caller = started(modern=True)
    for client in (caller, idle := rig.join()):
        rig.client_says(client, request(0, "logging/setLevel", {"level": "debug"}))
    rig.client_says(caller, tool_call(1, "t"))
    rig.server_says({"method": "notifications/message", "params": {"level": "info"}})
    assert (len(rig.to_client[caller]), len(rig.to_client[idle])) == (2, 1)


@pytest.mark.parametrize("method", [b"initialize", b"tools/call"])
@pytest.mark.parametrize("core", [b"1", b'"\\ud800"', b"NaN"])
def test_nesting_at_the_edge_of_the_stack_gets_one_answer(method, core):
    rig, client = started()
    sent, replies = [], []
    rig.pump.send_to_server = sent.extend
    rig.pump.clients[client] = lambda messages: replies.extend(line for line, _ in messages)
    depths = range(sys.getrecursionlimit() - 120, sys.getrecursionlimit() + 5)
    for depth in depths:
        nested = b"[" * depth + core + b"]" * depth
        form = b'{"id":1,"method":"%b","params":{"name":"t","capabilities":{"a":%b}}}'
        rig.feed(ClientLines(client, [form % (method, nested)]))
        while sent:
            start = sent.pop().partition(b',"method"')[0]
            rig.feed(UpstreamLines([b'%b,"result":%b}' % (start, nested)]))
    assert [reply[:24] for reply in replies] == [b'{"jsonrpc":"2.0","id":1,'] * len(depths)


@pytest.mark.parametrize("modern", [False, True])
def test_another_router_takes_a_session_over_from_its_record(modern):
    old, client = started({"resources": {"subscribe": True}}, modern=modern)
    subscription = request(1, "resources/subscribe", {"uri": "u"})
    old.client_says(client, subscription)
    (sent,) = old.to_server
    on_stream = {"_meta": {M + "subscriptionId": sent["id"]}}
    if modern:
        acknowledged = "notifications/subscriptions/acknowledged"
        old.server_says({"method": acknowledged, "params": sent["params"] | on_stream})
    else:
        old.server_says({"id": sent["id"], "result": {}})
    saved = msgspec.json.encode(old.router.record())

    new = Rig(modern)
    new.feed(UpstreamAdopted(msgspec.json.decode(saved, type=SessionRecord)))
    client = new.join()
    new.feed(ClientRestored(client, [json.dumps(subscription).encode()]))
    assert (new.router.handshake, new.to_server) == (old.router.handshake, [])
    new.take(client)
    update = {"method": "notifications/resources/updated", "params": {"uri": "u"} | on_stream}
    new.server_says(update)
    assert [message["params"]["uri"] for message in new.take(client)] == ["u"]
    new.client_says(client, tool_call(2, "t"))
    assert [message["id"] for message in new.to_server] == [sent["id"] + 1]
