import json

from mcpd.core.task_follower import Ask, Follower, Pause, Reply, Request
from mcpd.wire import jsontext

DONE = {"content": []}
QUESTION = {"method": "elicitation/create", "params": {"message": "Who?"}}
NEEDED = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
BUSY = {"code": -31005, "data": {"reason": "overloaded", "transient": True}}
REFUSED = {"code": -32021, "data": {"requiredCapabilities": NEEDED}}


def reply(body):
    return Reply("code" not in body, json.dumps(body))


def follow(params, first, *replies):
    """The steps that were taken, and the outcome. Each question is declined."""
    follower, replies, taken = Follower(Request("tools/call", params)), list(replies), []
    step = follower.resume(reply(first))
    while not isinstance(step, Reply):
        if isinstance(step, Request):
            taken.append((step.method, json.loads(jsontext.dumps(step.params))))
            outcome = reply(replies.pop(0))
        else:
            taken.append(step)
            outcome = {"action": "decline"} if isinstance(step, Ask) else None
        # Another process could take over at any step.
        carried, follower = json.dumps(vars(follower)), Follower(Request("", {}))
        vars(follower).update(json.loads(carried))
        step = follower.resume(outcome)
    assert not replies
    if cancellation := follower.cancellation():
        taken.append((cancellation.method, json.loads(jsontext.dumps(cancellation.params))))
    return taken, json.loads(step.body)


def legacy(*replies):
    return follow({"task": {}}, {"task": {"taskId": "t"}}, *replies)


def modern(*replies):
    return follow({}, REFUSED, {"resultType": "task", "taskId": "t"}, *replies)


def test_a_plain_reply_is_the_end_whatever_it_holds():
    # This tool may have run until it needed sampling, so it must not be sent again.
    stuck = {"code": -32021, "data": {"requiredCapabilities": {"sampling": {}}}}
    # This one has failed in a call to another server, and has passed on that error's data.
    failed = REFUSED | {"code": -32603}
    for body in (DONE, {"task": {"taskId": "t"}}, stuck, failed):
        assert follow({}, body) == ([], body)
    assert follow({"task": {}}, DONE) == ([], DONE)


def test_a_legacy_task_is_polled_and_outlasts_the_timeout_of_one_request():
    timeout = {"code": -31003, "data": {"reason": "timeout"}}
    working = {"status": "working", "pollInterval": 2000, "statusMessage": "half"}
    taken, outcome = legacy(
        working, {"status": "input_required"}, timeout, {"status": "failed"}, DONE
    )
    get, result = (("tasks/get", {"taskId": "t"}), ("tasks/result", {"taskId": "t"}))
    assert taken == [get, Pause(2, "half"), get, result, Pause(0.5, ""), get, result]
    assert outcome == DONE


def test_a_modern_task_asks_each_question_once():
    asking = {"status": "input_required", "inputRequests": {"k": QUESTION}, "pollIntervalMs": 0}
    taken, outcome = modern(asking, {}, asking, {"status": "completed", "result": DONE})
    assert [step[0] for step in taken] == [
        *("tools/call", "tasks/get", '{"message": "Who?"}', "tasks/update"),
        *("tasks/get", 0.05, "tasks/get"),
    ]
    assert taken[3][1]["inputResponses"] == {"k": {"action": "decline"}}
    assert "modelcontextprotocol/tasks" in str(taken[3][1]["_meta"])
    assert outcome == DONE


def test_input_before_the_task_is_given_with_the_servers_state():
    asking = {"resultType": "input_required", "inputRequests": {"k": QUESTION}, "requestState": "s"}
    taken, outcome = follow({"name": "n"}, REFUSED, asking, DONE)
    resumed = {"inputResponses": {"k": {"action": "decline"}}, "requestState": "s"}
    assert taken[2][1] == taken[0][1] | resumed and outcome == DONE


def test_a_task_without_a_result_ends_in_an_error():
    error = {"code": -1, "message": "no"}
    assert modern({"status": "failed", "error": error})[1] == error
    assert modern(error)[1] == legacy(error)[1] == error
    for era in (modern, legacy):
        ended = era({"status": "cancelled", "statusMessage": "by hand"})[1]
        assert ended["message"] == 'the task has ended as "cancelled": by hand'
    sampling = {"status": "input_required", "inputRequests": {"k": {"method": "sampling/x"}}}
    taken, outcome = modern(sampling)
    assert taken[-1][0] == "tasks/cancel" and "needs sampling/x" in outcome["message"]


def test_a_passing_failure_is_polled_through():
    later = {"code": -32603, "data": {"transient": True, "retryAfter": 7}}
    asking = {"status": "input_required", "inputRequests": {"k": QUESTION}}
    done = {"status": "completed", "result": DONE}
    taken, outcome = modern(BUSY, BUSY, later, asking, BUSY, {}, done)
    assert [step.seconds for step in taken if isinstance(step, Pause)] == [0.5, 1, 7, 0.5]
    first, again = (step[1] for step in taken if step[0] == "tasks/update")
    assert first == again and outcome == DONE
    taken, outcome = legacy(BUSY, done, BUSY, done, DONE)
    assert (taken[-1][0], outcome) == ("tasks/result", DONE)


def test_only_a_task_that_is_given_up_is_cancelled():
    error = {"code": -1, "message": "no"}
    for era in (modern, legacy):
        for replies in ([error], [BUSY] * 9):
            taken, outcome = era(*replies)
            assert (taken[-1][0], taken[-1][1]["taskId"]) == ("tasks/cancel", "t")
            assert outcome == replies[-1]
    assert modern({"status": "failed", "error": error})[0][-1][0] == "tasks/get"
    assert legacy({"status": "failed"}, error)[0][-1][0] == "tasks/result"
