import json

import pytest
from support import M, cancellation, json_lines, request

from mcpd import McpdError
from mcpd.client.conversation import Conversation, Message
from mcpd.client.reconnect import SessionTracker
from mcpd.wire import jsontext, pager


def message(**fields):
    return Message.build(**fields)


def line(value):
    return json.dumps(value).encode()


def test_a_reply_answers_its_own_request_once():
    conversation = Conversation()
    text_id = conversation.sent(message(id="1", method="a"))
    number_id = conversation.request("b")
    assert conversation.received(message(id=1, method="roots/list")) is None
    assert conversation.received(message(result={}, id=1)) is number_id
    assert conversation.received(message(result={}, id=1)) is None
    assert list(conversation.open.values()) == [[text_id]]
    assert list(conversation.questions) == ["1"]
    conversation.answer("1", result={})
    conversation.cancel('"1"')
    assert not conversation.open and not conversation.questions


def test_a_listen_lasts_from_its_acknowledgement_until_it_is_ended():
    conversation = Conversation()
    listen = conversation.request("subscriptions/listen")
    meta = {M + "subscriptionId": 1}
    acknowledged = message(
        method="notifications/subscriptions/acknowledged", params={"_meta": meta}
    )
    assert conversation.received(acknowledged) is listen
    assert not conversation.open and conversation.new_id() != "1"
    conversation.received(message(**cancellation(1)))  # That withdraws the question of this id.
    assert conversation.listens
    conversation.received(message(**cancellation(1) | {"params": {"requestId": 1, "_meta": meta}}))
    assert not conversation.listens


def test_the_tracker_does_not_depend_on_the_order_of_keys():
    tracker = SessionTracker()
    for id in (1, 2, 3):
        tracker.from_host(line(request(id, "resources/subscribe", {"uri": f"u{id}"})))
    tracker.from_daemon(b'{"jsonrpc":"2.0","id":1,"result":{}}')
    tracker.from_daemon(b'{ "result": {"id": 3}, "id": 2, "jsonrpc": "2.0" }')
    assert [json.loads(each)["params"]["uri"] for each in tracker.session()] == ["u1", "u2"]
    assert [reply["id"] for reply in json_lines(tracker.fail_all("timeout", "").decode())] == [3]
    assert not tracker.is_waiting


def test_a_batch_is_answered_refused_or_failed_as_one():
    tracker = SessionTracker()
    tracker.from_host(line([request(1, "a"), {"method": "note"}, request(2, "b")]))
    tracker.from_daemon(line([{"id": 2, "result": {}}, {"id": 1, "error": {}}]))
    assert not tracker.is_waiting
    tracker.from_host(line([request(3, "a")]))
    assert tracker.is_waiting
    tracker.from_daemon(line({"id": None, "error": {"code": -32600}}))
    assert not tracker.is_waiting
    tracker.from_host(line([request(4, "a"), request(5, "b")]))
    tracker.from_host(line(request(6, "c")))
    batch, single = json_lines(tracker.fail_all("daemon_exited", "lost").decode())
    assert ([reply["id"] for reply in batch], single["id"]) == ([4, 5], 6)


def test_pages_are_followed_to_their_end_but_not_round_a_loop():
    pages = {
        None: '{"tools":[{"n":1.10}],"nextCursor":""}',
        '""': '{"tools":[{"n":2}],"nextCursor":null}',
    }

    def ask(method, params):
        return pages[params.get("cursor")]

    assert jsontext.dumps(pager.list_all("tools/list", ask)) == '[{"n":1.10},{"n":2}]'
    pages['""'] = pages[None]  # This server means that there is no next page.
    assert jsontext.dumps(pager.list_all("tools/list", ask)) == '[{"n":1.10}]'
    pages[None] = pages['"a"'] = '{"tools":[],"nextCursor":"a"}'
    with pytest.raises(McpdError, match="loop"):
        pager.list_all("tools/list", ask)
