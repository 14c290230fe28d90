"""Errors, retries and tasks across the two eras."""

import pytest
from rig import started
from support import MODERN_META, M, cancellation, reason_of, request, tool_call

from mcpd.core.state import TASK_POLL_TIMEOUT

ELICITS = b'{"elicitation":{}}'
ACCEPT = {"action": "accept"}
URL = {"mode": "url", "url": "https://example.com", "message": "Sign in"}
URL_REQUIRED = {"code": -32042, "data": {"elicitations": [URL | {"elicitationId": "e"}]}}
OPENS_URLS = MODERN_META | {M + "clientCapabilities": {"elicitation": {"url": {}}}}
TASKS = {M + "tasks": {}}
LEGACY_TASKS = {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}}
REQUIRES_TASK = {"name": "t", "execution": {"taskSupport": "required"}}
TASK_QUESTION = request("q", "elicitation/create", {"_meta": {M + "related-task": {"taskId": "k"}}})


def retry(rig, client, meta, answer):
    """Answers the questions that the client was last given, and returns them."""
    result = rig.take(client)[-1]["result"]
    answers = dict.fromkeys(result["inputRequests"], answer)
    resumption = {"inputResponses": answers, "requestState": result["requestState"]}
    rig.client_says(client, request(2, "tools/call", {"name": "t", "_meta": meta} | resumption))
    return list(result["inputRequests"].values())


@pytest.mark.parametrize(
    ("meta", "error", "code"),
    [
        (MODERN_META, {"code": -32002}, -32602),
        (None, {"code": -32002}, -32002),
        (MODERN_META, URL_REQUIRED, -32021),
        (None, URL_REQUIRED, -32042),
    ],
)
def test_a_modern_client_gets_no_code_of_the_legacy_era(meta, error, code):
    rig, client = started()
    rig.client_says(client, tool_call(1, "t", meta))
    rig.reply_to("tools/call", error=error)
    assert rig.take(client)[0]["error"]["code"] == code


@pytest.mark.parametrize("action", ["accept", "decline"])
def test_a_required_url_becomes_a_question_and_an_accepted_one_a_new_call(action):
    rig, client = started()
    rig.client_says(client, tool_call(1, "t", OPENS_URLS))
    rig.reply_to("tools/call", error=URL_REQUIRED)
    questions = retry(rig, client, OPENS_URLS, {"action": action})
    assert questions == [{"method": "elicitation/create", "params": URL}]
    again = [call["params"] for call in rig.sent("tools/call")[1:]]
    if action == "accept":
        assert (again, rig.take(client)) == ([{"name": "t"}], [])
    else:
        assert again == [] and "not agreed" in rig.take(client)[0]["error"]["message"]


def test_a_server_that_is_not_ready_is_asked_ever_more_slowly_until_the_timeout():
    rig, client = started(modern=True, timeout=30)
    rig.client_says(client, tool_call(1, "t"))
    while not rig.to_client:
        rig.reply_to("tools/call", result={"resultType": "input_required", "requestState": "s"})
        rig.wait(0.05)
    assert (reason_of(rig.take(client)[0]), round(rig.now)) == ("timeout", 30)
    assert 25 < len(rig.sent("tools/call")) < 40
    assert rig.sent("tools/call")[-1]["params"]["requestState"] == "s"


def modern_task():
    """A legacy client's call, for which mcpd has just sent the first poll."""
    rig, client = started({"extensions": TASKS}, modern=True, timeout=10)
    client.capabilities = ELICITS
    rig.client_says(client, tool_call(1, "t", {"progressToken": "p"}))
    data = {"requiredCapabilities": {"extensions": TASKS}}
    rig.reply_to("tools/call", error={"code": -32021, "data": data})
    declared = rig.sent("tools/call")[1]["params"]["_meta"][M + "clientCapabilities"]
    assert declared == {"elicitation": {}, "extensions": TASKS}
    rig.reply_to("tools/call", result={"resultType": "task", "taskId": "k", "status": "working"})
    return rig, client


def poll(rig, status, **state):
    rig.reply_to("tasks/get", result={"taskId": "k", "status": status} | state)
    rig.wait(4)


def test_a_modern_task_is_followed_for_a_legacy_client():
    rig, client = modern_task()
    for _ in range(5):  # This takes longer than the timeout.
        poll(rig, "working", statusMessage="busy")
    for _ in range(2):
        poll(rig, "input_required", inputRequests={"a": {"method": "elicitation/create"}})
        if len(rig.to_client[client]) == 2:
            rig.client_says(client, {"id": rig.to_client[client][1]["id"], "result": ACCEPT})
    poll(rig, "completed", result={"content": []})
    progress, _, reply = rig.take(client)
    assert progress["params"] == {"progress": 1, "message": "busy", "progressToken": "p"}
    assert [each["params"]["inputResponses"] for each in rig.sent("tasks/update")] == [
        {"a": ACCEPT}
    ]
    assert (reply["id"], reply["result"], rig.router.is_busy) == (1, {"content": []}, False)


def test_a_task_that_gives_up_on_its_question_ends_the_call():
    rig, client = modern_task()
    poll(rig, "input_required", inputRequests={"a": {"method": "elicitation/create"}})
    poll(rig, "failed", error={"code": 1, "message": "no answer"})
    question, withdrawal, reply = rig.take(client)
    assert (withdrawal["params"]["requestId"], reply["error"]["code"]) == (question["id"], 1)


def test_a_passing_failure_is_polled_through_and_any_other_cancels_the_task():
    rig, client = modern_task()
    rig.reply_to("tasks/get", error={"code": -31005, "data": {"transient": True}})
    rig.wait(1)
    assert len(rig.sent("tasks/get")) == 2 and rig.take(client) == []
    rig.reply_to("tasks/get", error={"code": 1, "message": "no"})
    assert [reply["error"]["code"] for reply in rig.take(client)] == [1]
    assert [each["params"]["taskId"] for each in rig.sent("tasks/cancel")] == ["k"]


@pytest.mark.parametrize("is_passing", [True, False])
def test_a_tasks_answers_are_sent_again_only_after_a_passing_failure(is_passing):
    rig, client = modern_task()
    poll(rig, "input_required", inputRequests={"a": {"method": "elicitation/create"}})
    (question,) = rig.take(client)
    rig.client_says(client, {"id": question["id"], "result": ACCEPT})
    rig.reply_to("tasks/update", error={"code": -31005, "data": {"transient": is_passing}})
    rig.wait(1)
    answers = [each["params"]["inputResponses"] for each in rig.sent("tasks/update")]
    assert answers == [{"a": ACCEPT}] * (2 if is_passing else 1)
    assert len(rig.sent("tasks/cancel")) == len(rig.take(client)) == (0 if is_passing else 1)


def test_an_upgrade_waits_until_the_server_has_a_tasks_answers():
    rig, client = modern_task()
    poll(rig, "input_required", inputRequests={"a": {"method": "elicitation/create"}})
    (question,), (call,) = rig.take(client), client.calls
    rig.client_says(client, {"id": question["id"], "result": ACCEPT})
    rig.reply_to("tasks/update", error={"code": -31005, "data": {"transient": True}})
    assert not rig.router.can_carry(call, keeps_streams=False)
    rig.wait(1)
    rig.reply_to("tasks/update", result={})
    assert rig.router.can_carry(call, keeps_streams=False)


def legacy_task(**policy):
    """A modern client's call, for which mcpd now waits in `tasks/result`."""
    rig, client = started(LEGACY_TASKS, **policy)
    rig.client_says(client, tool_call(0, "plain", MODERN_META))
    rig.client_says(client, tool_call(1, "t", MODERN_META))
    rig.reply_to("tools/list", result={"tools": [REQUIRES_TASK, {"name": "plain"}]})
    assert ["task" in call["params"] for call in rig.sent("tools/call")] == [False, True]
    rig.reply_to("tools/call", result={"task": {"taskId": "k"}})
    return rig, client


@pytest.mark.parametrize("end", ["result", "failures", "cancellation"])
def test_a_legacy_tasks_result_is_asked_for_again_after_a_passing_failure(end):
    rig, client = legacy_task(timeout=0)
    busy = {"code": -31005, "message": "", "data": {"reason": "overloaded", "transient": True}}
    for _ in range(9 if end == "failures" else 2):
        rig.reply_to("tasks/result", error=busy)
        rig.wait(60 if end == "failures" else 1)
    if end == "result":
        rig.reply_to("tasks/result", result={"content": []})
    elif end == "cancellation":
        rig.reply_to("tasks/result", error=busy)
        rig.client_says(client, cancellation(1))
        rig.wait(10)
    outcomes = [reply.get("error", "result") for reply in rig.take(client) if reply["id"] == 1]
    assert outcomes == {"result": ["result"], "failures": [busy], "cancellation": []}[end]
    assert len(rig.sent("tasks/result")) == (9 if end == "failures" else 3)
    assert len(rig.sent("tasks/cancel")) == (end != "result")


def test_a_legacy_task_is_followed_for_a_modern_client():
    rig, client = legacy_task()
    rig.server_says(TASK_QUESTION)
    retry(rig, client, MODERN_META, ACCEPT)
    assert rig.to_server[-1] == {"jsonrpc": "2.0", "id": "q", "result": ACCEPT}
    rig.reply_to("tasks/result", result={"content": []})
    (reply,) = rig.take(client)
    assert (reply["id"], reply["result"]) == (2, {"content": [], "resultType": "complete"})


@pytest.mark.parametrize("begin", [modern_task, legacy_task])
def test_cancelling_the_call_cancels_its_task(begin):
    rig, client = begin()
    rig.client_says(client, cancellation(1))
    assert [each["params"]["taskId"] for each in rig.sent("tasks/cancel")] == ["k"]


def created_task():
    rig, creator = started(LEGACY_TASKS)
    creator.capabilities = ELICITS
    rig.client_says(creator, request(1, "tools/call", {"name": "t", "task": {}}))
    rig.reply_to("tools/call", result={"task": {"taskId": "k"}})
    return rig, creator


@pytest.mark.parametrize("moment", [0, 1, 2])
def test_a_tasks_question_goes_to_the_caller_of_its_result_once_the_creator_has_left(moment):
    rig, creator = created_task()
    heir, bystander = rig.join(capabilities=ELICITS), rig.join(capabilities=ELICITS)
    rig.client_says(bystander, tool_call(1, "t"))
    steps = [
        lambda: rig.leave(creator),
        lambda: rig.client_says(heir, request(1, "tasks/result", {"taskId": "k"})),
    ]
    steps.insert(moment, lambda: rig.server_says(TASK_QUESTION))
    for step in steps:
        step()
    (question,) = rig.take(heir)
    rig.client_says(heir, {"id": question["id"], "result": ACCEPT})
    assert [each.get("result") for each in rig.to_server if each["id"] == "q"] == [ACCEPT]
    assert rig.take(bystander) == []


def test_a_legacy_task_keeps_the_server_busy_until_its_result_or_a_long_silence():
    rig, client = created_task()
    assert rig.router.is_busy
    rig.jump(TASK_POLL_TIMEOUT + 1)
    assert not rig.router.is_busy
    for method, is_busy in [("tasks/get", True), ("tasks/result", False)]:
        rig.client_says(client, request(2, method, {"taskId": "k"}))
        rig.reply_to(method, result={"status": "completed"})
        assert rig.router.is_busy == is_busy


def test_a_modern_task_keeps_the_server_busy_until_it_is_over():
    rig, client = started({"extensions": TASKS}, modern=True)
    for method, status in [("tools/call", "working"), ("tasks/get", "completed")]:
        rig.client_says(client, request(1, method, {"name": "t", "_meta": MODERN_META}))
        rig.reply_to(method, result={"taskId": "k", "status": status})
        assert rig.router.is_busy == (status == "working")


def test_a_question_that_outlives_its_call_keeps_the_server_busy_only_until_the_timeout():
    rig, client = started(timeout=100)
    client.capabilities = ELICITS
    rig.client_says(client, tool_call(1, "t"))
    rig.server_says(request("q", "elicitation/create", {}))
    rig.reply_to("tools/call", result={})
    assert rig.router.is_busy
    rig.jump(101)
    assert not rig.router.is_busy


def test_a_call_that_carries_a_question_when_its_task_is_created_follows_that_task():
    rig, client = started(LEGACY_TASKS)
    rig.client_says(client, tool_call(1, "t", MODERN_META))
    rig.reply_to("tools/list", result={"tools": [REQUIRES_TASK]})
    rig.server_says(request("q", "elicitation/create", {}))
    rig.reply_to("tools/call", result={"task": {"taskId": "k"}})
    retry(rig, client, MODERN_META, ACCEPT)
    assert (rig.take(client), rig.sent("tasks/cancel")) == ([], [])
    rig.reply_to("tasks/result", result={"content": []})
    assert rig.take(client)[0]["result"]["content"] == []


def test_a_question_of_a_cancelled_task_is_refused_and_blames_no_handshake():
    rig, client = legacy_task(is_for_everybody=True)
    rig.client_says(client, cancellation(1))
    rig.server_says(TASK_QUESTION)
    assert "no connected client" in rig.to_server[-1]["error"]["message"]
    assert "share" not in rig.to_server[-1]["error"]["message"]


def test_serialize_holds_for_calls_that_wait_for_the_tool_list():
    rig, first = started(LEGACY_TASKS, serialize=True)
    for client in (first, rig.join()):
        rig.client_says(client, tool_call(1, "t", MODERN_META))
    rig.server_says(request("q", "elicitation/create", {}))  # No call can have caused it.
    rig.reply_to("tools/list", result={"tools": []})
    assert (len(rig.sent("tools/call")), rig.to_client) == (1, {})
    rig.reply_to("tools/call", result={})
    assert len(rig.sent("tools/call")) == 2


def test_serialize_holds_between_the_rounds_of_a_modern_servers_call():
    rig, first = started(modern=True, serialize=True)
    rig.client_says(first, tool_call(1, "first"))
    rig.client_says(rig.join(), tool_call(1, "second"))
    rig.reply_to("tools/call", result={"resultType": "input_required", "requestState": "s"})
    rig.wait(1)
    rig.reply_to("tools/call", result={})
    names = [call["params"]["name"] for call in rig.sent("tools/call")]
    assert names == ["first", "first", "second"]
