"""Ten times the load is at most fifteen times the work, counted in lines of Python that run."""

import sys

import pytest
from rig import started
from support import MODERN_META, M, cancellation, request, tool_call

LOG = {"method": "notifications/message", "params": {"level": "info"}}
LOGGED = MODERN_META | {M + "logLevel": "debug"}


def open_calls(rig, client, count, meta=None):
    for id in range(count):
        rig.client_says(client, tool_call(id, "t", meta))
        assert rig.router.is_busy and not client.is_asked
        rig.wait(0.01)


def cancellations(rig, client, count):
    open_calls(rig, client, count)
    for id in reversed(range(count)):
        rig.client_says(client, cancellation(id))
        assert client.awaits_reply == (id > 0)
        rig.wait(0.01)
    rig.wait(60)


def timeouts(rig, client, count):
    open_calls(rig, client, count)
    rig.wait(200)
    assert len(rig.take(client)) == count


def logs(rig, client, count):
    open_calls(rig, client, count, LOGGED)
    for _ in range(count):
        rig.server_says(LOG)
    assert len(rig.take(client)) == count


def questions(rig, client, count):
    open_calls(rig, client, count, MODERN_META)
    for id in range(count):
        rig.server_says(request(id, "elicitation/create", {}))
        rig.server_says(request(f"s{id}", "sampling/createMessage", {}))
    rig.wait(200)


def subscriptions(rig, client, count):
    for id in range(count):
        rig.client_says(client, request(id, "resources/subscribe", {"uri": f"u/{id}"}))
        sent = rig.to_server[-1]
        meta = {M + "subscriptionId": sent["id"]}
        if rig.modern:
            params = sent["params"] | {"_meta": meta}
            rig.server_says(
                {"method": "notifications/subscriptions/acknowledged", "params": params}
            )
        else:
            rig.server_says({"id": sent["id"], "result": {}})
        params = {"uri": f"u/{id}/part", "_meta": meta}
        rig.server_says({"method": "notifications/resources/updated", "params": params})
    for id in range(count):
        rig.client_says(client, request(id, "resources/unsubscribe", {"uri": f"u/{id}"}))
    assert (len(rig.take(client)), len(rig.to_server)) == (3 * count, 2 * count)


def listens(rig, client, count):
    for id in range(count):
        params = {"_meta": MODERN_META, "notifications": {"resourceSubscriptions": [f"u/{id}"]}}
        rig.client_says(client, request(id, "subscriptions/listen", params))
    for id in reversed(range(count)):
        rig.client_says(client, cancellation(id))
    assert (client.listens, len(rig.to_server)) == ({}, 2 * count)


def lines_run(load, modern, count):
    rig, client = started({"resources": {"subscribe": True}}, modern=modern, timeout=100)
    lines = 0

    def count_line(frame, event, argument):
        nonlocal lines
        lines += 1
        return count_line

    earlier = sys.gettrace()
    sys.settrace(lambda frame, *_: count_line if "/core/" in frame.f_code.co_filename else None)
    try:
        load(rig, client, count)
    finally:
        sys.settrace(earlier)
    return lines


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize("load", [cancellations, timeouts, logs, questions, subscriptions, listens])
def test_work_grows_no_faster_than_the_load(load, modern):
    assert lines_run(load, modern, 400) <= 15 * lines_run(load, modern, 40)


@pytest.mark.parametrize("message", [LOG, {"method": "notifications/tools/list_changed"}])
def test_a_message_for_many_clients_is_one_object(message):
    rig, _ = started()
    lines = []
    for _ in range(3):
        client = rig.join(legacy=True)
        rig.pump.clients[client] = lambda messages: lines.extend(line for line, _ in messages)
    rig.server_says(message)
    assert (len(lines), len(set(map(id, lines)))) == (3, 1)


def test_a_long_queue_is_sent_in_parts_and_in_order():
    rig, client = started()
    rig.crash()
    for id in range(30):
        rig.client_says(client, tool_call(id, "t", number=id, text="x" * 200_000))
    rig.start()
    assert len(rig.to_server) < 30
    rig.wait(0.001)
    assert [call["params"]["arguments"]["number"] for call in rig.to_server] == list(range(30))
