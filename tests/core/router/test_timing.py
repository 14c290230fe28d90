"""Cancellations, probes and limits, on a clock that the test moves."""

import pytest
from rig import Rig, started
from support import cancellation, reason_of, tool_call

from mcpd.core.client_port import MAX_OPEN_CALLS
from mcpd.core.router.events import ClientLines


def pong(rig):
    rig.server_says(
        {"id": rig.sent("ping")[-1]["id"], "error": {"code": -32601, "message": "alive"}}
    )


def cancel_a_call(rig, client):
    rig.client_says(client, tool_call(0, "t"))
    rig.client_says(client, cancellation(0))
    return rig.sent("tools/call")[-1]["id"]


def test_a_cancellation_follows_a_pong_and_a_moment_and_is_probed():
    rig, client = started()
    number = cancel_a_call(rig, client)
    rig.wait(5)
    pong(rig)
    assert not rig.sent("notifications/cancelled")
    rig.wait(0.5)
    assert [message["method"] for message in rig.to_server[1:]] == [
        "ping",
        "notifications/cancelled",
        "ping",
    ]
    assert rig.to_server[2]["params"]["requestId"] == number


def test_a_call_that_ends_in_that_moment_is_not_cancelled():
    rig, client = started()
    number = cancel_a_call(rig, client)
    pong(rig)
    rig.server_says({"id": number, "result": {}})
    rig.wait(60)
    assert (rig.sent("notifications/cancelled"), rig.to_client[client]) == ([], [])


@pytest.mark.parametrize("modern", [False, True])
def test_forward_cancel_false_tells_the_server_nothing(modern):
    rig, client = started(modern=modern, forward_cancel=False)
    cancel_a_call(rig, client)
    rig.wait(60)
    assert len(rig.to_server) == 1


def test_nobodys_call_dies_with_a_server_that_dies_of_a_cancellation():
    rig, client = started()
    cancel_a_call(rig, client)
    pong(rig)
    rig.wait(0.2)
    rig.client_says(other := rig.join(), tool_call(1, "innocent"))
    rig.crash()
    rig.start()
    assert rig.history.dies_of_cancellation
    assert (rig.to_client[other], rig.to_server[0]["params"]["name"]) == ([], "innocent")


def test_a_later_crash_is_not_blamed_on_a_cancellation():
    rig, client = started()
    cancel_a_call(rig, client)
    pong(rig)
    rig.wait(0.5)
    pong(rig)
    rig.crash()
    assert not rig.history.dies_of_cancellation


def test_a_cancelled_call_holds_a_serialized_server_for_thirty_seconds():
    rig, client = started(serialize=True)
    cancel_a_call(rig, client)
    rig.client_says(rig.join(), tool_call(1, "next"))
    rig.wait(29)
    assert len(rig.sent("tools/call")) == 1
    rig.wait(2)
    assert len(rig.sent("tools/call")) == 2


def test_only_an_unanswered_probe_means_hung():
    rig, _ = started({"tools": {}}, probe_interval=60)
    for count in (1, 2, 3):
        while len(rig.sent("ping")) < count:
            rig.wait(1)
        pong(rig)
    assert not rig.broken and rig.now >= 180
    rig.wait(100)
    assert "hung" in rig.broken[0]


@pytest.mark.parametrize("call_at", [10, 60.1])
def test_a_busy_server_is_not_hung(call_at):
    rig, client = started({"tools": {}}, probe_interval=60)
    rig.wait(call_at)
    rig.client_says(client, tool_call(1, "synchronous"))
    rig.wait(3600)
    assert not rig.broken


def test_a_machine_that_slept_is_not_hung():
    rig, _ = started({"tools": {}}, probe_interval=60)
    rig.wait(61)
    rig.jump(8 * 3600)
    pong(rig)
    rig.wait(59)
    assert not rig.broken


def test_a_request_that_times_out_while_it_waits_is_never_sent():
    rig = Rig(timeout=5)
    rig.client_says(client := rig.join(), tool_call(1, "t"))
    rig.wait(6)
    rig.start()
    assert ([reason_of(reply) for reply in rig.to_client[client]], rig.to_server) == (
        ["timeout"],
        [],
    )


def test_too_many_open_calls_are_refused_for_that_client_alone():
    rig, client = started()
    rig.feed(ClientLines(client, [b'{"id":1,"method":"m"}'] * (MAX_OPEN_CALLS + 1)))
    rig.client_says(other := rig.join(), tool_call(1, "t"))
    assert [reason_of(reply) for reply in rig.to_client[client]] == ["overloaded"]
    assert (rig.to_client[other], len(rig.to_server)) == ([], MAX_OPEN_CALLS + 1)
