"""A server is restarted only on evidence that it hangs."""

import pytest
from rig import started
from support import cancellation, tool_call

TOOLS = {"tools": {}}


def retry_every_ten_seconds(rig, client, seconds, cancels=True):
    end = rig.now + seconds
    while rig.now < end and not rig.broken:
        id = rig.now
        rig.client_says(client, tool_call(id, "t"))
        rig.wait(10)
        if cancels:
            rig.client_says(client, cancellation(id))


def answer_lists(rig, seconds):
    for _ in range(seconds):
        rig.wait(1)
        if rig.sent("tools/list"):
            rig.reply_to("tools/list", result={"tools": []})
            rig.to_server.clear()


def test_a_server_that_ignores_ping_is_left_alone_until_it_really_hangs():
    rig, _ = started(TOOLS, probe_interval=60)
    answer_lists(rig, 600)
    assert not rig.broken
    rig.wait(100)
    assert rig.broken == ["hung: no answer to tools/list for 30s"]


def test_a_server_that_ignores_ping_still_hears_of_cancellations():
    rig, client = started(TOOLS, probe_interval=60)
    answer_lists(rig, 80)
    rig.client_says(client, tool_call(1, "t"))
    rig.client_says(client, cancellation(1))
    answer_lists(rig, 2)
    assert b"notifications/cancelled" in rig.history.capture.after(0)[-1][-1]


def test_a_server_that_no_probe_can_test_is_left_alone():
    rig, _ = started(probe_interval=60)
    rig.wait(3600)
    assert not rig.broken


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize(("cancels", "limit"), [(True, 140), (False, 780)])
def test_a_frozen_server_whose_client_keeps_retrying_is_hung(modern, cancels, limit):
    rig, client = started(TOOLS, modern=modern, probe_interval=60, timeout=600)
    retry_every_ten_seconds(rig, client, limit, cancels)
    assert "hung" in rig.broken[0]


def test_a_long_tool_is_safe_while_its_caller_waits_whoever_else_gives_up():
    rig, patient = started(TOOLS, probe_interval=60)
    rig.client_says(patient, tool_call(1, "synchronous"))
    retry_every_ten_seconds(rig, rig.join(), 1000)
    assert not rig.broken
    rig.leave(patient)
    rig.wait(31)
    assert rig.broken


def test_a_call_behind_an_abandoned_long_tool_gets_its_turn():
    rig, client = started(TOOLS, probe_interval=60)
    rig.client_says(client, tool_call(1, "synchronous"))
    rig.client_says(client, cancellation(1))
    rig.wait(85)
    rig.client_says(client, tool_call(2, "patient"))
    rig.wait(3600)
    assert not rig.broken


def test_a_call_does_not_save_a_server_that_hung_while_it_was_idle():
    rig, client = started(TOOLS, probe_interval=60)
    rig.wait(85)
    rig.client_says(client, tool_call(1, "t"))
    rig.wait(20)
    assert rig.broken
