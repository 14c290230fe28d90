"""Questions that get their answer late, or never."""

import pytest
from rig import started
from support import MODERN_META, cancellation, reason_of, request, tool_call

from mcpd.core.router import events
from mcpd.core.state import QUESTION_TIMEOUT

QUESTION = request("q", "elicitation/create", {})
ACCEPT = {"action": "accept"}


def parked(**policy):
    """A modern client that has got a legacy server's question, and its retry with the answer."""
    rig, client = started(**policy)
    rig.client_says(client, tool_call(1, "t", MODERN_META))
    rig.server_says(QUESTION)
    (reply,) = rig.take(client)
    params = {"name": "t", "_meta": MODERN_META, "inputResponses": {"q1": ACCEPT}}
    params["requestState"] = reply["result"]["requestState"]
    return rig, client, request(2, "tools/call", params)


def answers(rig):
    return [message for message in rig.to_server if message.get("id") == "q"]


def call_as_another_client(rig, client):
    rig.client_says(rig.join(), tool_call(1, "long"))


def stop_the_server(rig, client):
    rig.crash()


def hold_the_client(rig, client):
    rig.feed(events.ClientHeld(client))


@pytest.mark.parametrize("meanwhile", [call_as_another_client, stop_the_server, hold_the_client])
def test_a_late_retry_gets_the_outcome_of_a_call_whose_server_gave_up(meanwhile):
    rig, client, retry = parked(serialize=True)
    rig.server_says(cancellation("q"))
    rig.reply_to("tools/call", result={"isError": True})
    assert not rig.router.is_busy and "without the answer" in rig.notes[-1]
    meanwhile(rig, client)
    rig.client_says(client, retry)
    assert [reply["result"]["isError"] for reply in rig.take(client)] == [True]
    assert (answers(rig), client.retained) == ([], 0)


def test_a_retry_gets_past_a_server_that_is_full_of_calls_with_questions():
    rig, client, retry = parked()
    rig.feed(events.UpstreamCongested(True))
    rig.client_says(client, retry)
    assert [answer["result"] for answer in answers(rig)] == [ACCEPT]


def test_a_retry_hears_that_the_server_has_exited_and_the_next_process_hears_nothing():
    rig, client, retry = parked()
    rig.crash()
    rig.start()
    rig.client_says(client, retry)
    assert ([reason_of(reply) for reply in rig.take(client)], rig.to_server) == (
        ["server_exited"],
        [],
    )


@pytest.mark.parametrize("timeout", [100, 0])
def test_a_call_whose_client_stays_away_times_out_and_frees_the_server(timeout):
    rig, client, retry = parked(timeout=timeout, serialize=True)
    rig.wait((timeout or QUESTION_TIMEOUT) - 1)
    call_as_another_client(rig, client)
    assert (answers(rig), len(rig.sent("tools/call"))) == ([], 1)
    rig.wait(2)
    assert "error" in answers(rig)[0] and "no answer" in "".join(rig.notes)
    rig.reply_to("tools/call", result={})
    rig.client_says(client, retry)
    assert (reason_of(rig.take(client)[0]), len(rig.sent("tools/call"))) == ("timeout", 2)


@pytest.mark.parametrize("has_server", [True, False])
def test_an_outcome_that_nobody_fetches_is_forgotten(has_server):
    rig, client, retry = parked()
    rig.reply_to("tools/call", result={})
    if not has_server:
        rig.crash()
    rig.wait(QUESTION_TIMEOUT + 1)
    assert client.retained == 0
    if not has_server:
        rig.start()
    rig.client_says(client, retry)
    assert rig.take(client)[0]["error"]["code"] == -32602


@pytest.mark.parametrize("moment", [0, 1])
def test_the_server_does_not_wait_for_a_client_that_can_write_no_retry(moment):
    rig, client = started()
    rig.client_says(client, tool_call(1, "t", MODERN_META))
    steps = [lambda: rig.server_says(QUESTION)]
    steps.insert(moment, lambda: rig.feed(events.ClientInputClosed(client)))
    for step in steps:
        step()
    assert ["error" in answer for answer in answers(rig)] == [True]


def test_a_null_request_state_is_no_retry():
    rig, client = started()
    params = {"name": "t", "requestState": None, "_meta": MODERN_META}
    rig.client_says(client, request(1, "tools/call", params))
    assert (len(rig.sent("tools/call")), rig.take(client)) == (1, [])


def test_a_legacy_clients_question_is_withdrawn_once_its_call_is_long_over():
    rig, client = started()
    client.capabilities = b'{"elicitation":{}}'
    rig.client_says(client, tool_call(1, "t"))
    rig.server_says(QUESTION)
    rig.wait(2 * QUESTION_TIMEOUT)
    (question,) = rig.take(client)
    assert client.is_asked
    rig.reply_to("tools/call", result={})
    assert not client.is_asked  # So `restart_on` does not wait for the answer.
    rig.wait(QUESTION_TIMEOUT + 1)
    _, *withdrawals = rig.take(client)
    assert [each["params"]["requestId"] for each in withdrawals] == [question["id"]]
    assert "error" in answers(rig)[0] and not (client.questions or rig.router.is_busy)
