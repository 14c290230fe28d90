import json

import pytest
from support import wait_for


def detach(mcpd, *words):
    return mcpd("call", *words, "--detach").stdout.strip()


def state_of(mcpd, id):
    return next(job["state"] for job in mcpd.json("job", "ls", "--json") if job["id"] == id)


def test_a_job_ends_as_the_call_would_have(mcpd):
    assert mcpd.json("job", "ls", "--json") == []
    assert "no daemon runs" in mcpd("job", "wait", "j1", status=2).stderr
    assert not mcpd.daemons()
    mcpd.puppet()
    id = detach(mcpd, "p", "wait", "path=go")
    assert "goes on" in mcpd("job", "wait", id, "--timeout", "300ms", status=124).stderr
    assert state_of(mcpd, id) == "working"
    assert "no open question" in mcpd("job", "answer", id, status=2).stderr
    waiters = [mcpd.spawn("job", "wait", id) for _ in range(2)]
    (mcpd.folder / "go").touch()
    assert [waiter.communicate()[0] for waiter in waiters] == [b"released\n"] * 2
    assert "already completed" in mcpd("job", "cancel", id).stderr
    assert mcpd("job", "wait", id, "--raw").stdout == "released"

    failed = detach(mcpd, "p", "fail")
    assert mcpd("job", "wait", failed, status=1).stderr == "it failed\n"
    logged = detach(mcpd, "p", "log", "level=debug", "-v")
    assert mcpd("job", "wait", logged, "-v").stderr == "[debug] debug\n"
    exact = detach(mcpd, "p", "mirror", "a:=1.10")
    assert '"arguments":{"a":1.10}' in mcpd("job", "wait", exact).stdout
    counted = detach(mcpd, "p", "echo", "message=on", "steps=2")
    mcpd("job", "wait", counted)
    rows = {row.split()[0]: row.split()[1:] for row in mcpd("job", "ls").stdout.splitlines()}
    assert rows[failed][:3] == ["p", "fail", "failed"] and rows[counted][-2:] == ["2/2", "on"]
    assert "no job 'j1'" in mcpd("job", "wait", "j1", status=2).stderr
    assert mcpd.status()["clients"] == 0


@pytest.mark.parametrize("era", [[], ["--modern"]])
def test_a_script_reads_a_question_and_then_answers_it(mcpd, era):
    mcpd.puppet("p", *era)
    id = detach(mcpd, "p", "ask", "rounds=4")
    assert mcpd.json("job", "wait", id, status=5)["message"] == "Who?"
    assert state_of(mcpd, id) == "input_required"
    assert "did you mean 'name'" in mcpd("job", "answer", id, "Name=a", status=2).stderr
    assert "requires name" in mcpd("job", "answer", id, status=2).stderr
    mcpd("job", "answer", id, "name=1")
    mcpd("job", "wait", id, status=5)
    assert "no field 'nmae'" in mcpd("job", "wait", id, "--answer", '{"nmae":1}', status=2).stderr
    mcpd("job", "answer", id, "--decline")
    heard = mcpd.json("job", "wait", id, "--answer", '{"name":"z"}')
    assert [answer.get("content") for answer in heard] == [
        {"name": "1"},
        None,
        *[{"name": "z"}] * 2,
    ]
    id = detach(mcpd, "p", "ask", "--answer", '{"name":"early"}')
    assert mcpd.json("job", "wait", id)[0]["content"] == {"name": "early"}
    id = detach(mcpd, "p", "ask", "--answer", '{"nmae":"early"}')
    assert mcpd.json("job", "wait", id, status=5)["message"] == "Who?"


def test_a_job_ends_with_a_cancellation_or_with_its_server(mcpd):
    mcpd.puppet(share="none")
    id = detach(mcpd, "p", "wait")
    wait_for(lambda: mcpd.journal(method="tools/call"))
    mcpd("job", "cancel", id)
    assert "was cancelled" in mcpd("job", "wait", id, status=1).stderr
    wait_for(lambda: mcpd.status()["instances"] == 0)
    mcpd("job", "wait", detach(mcpd, "p", "crash"), status=3)
    id = detach(mcpd, "p", "ask")
    mcpd("job", "wait", id, status=5)
    mcpd("kill", "p")
    assert mcpd("job", "wait", id, status=3).stdout == ""

    mcpd.puppet("q")
    id = detach(mcpd, "q", "wait")
    wait_for(lambda: mcpd.journal("q", "tools/call"))
    mcpd("job", "cancel", id)
    wait_for(lambda: mcpd.journal("q", "notifications/cancelled"))


@pytest.mark.slow
def test_forgotten_jobs_take_bounded_memory(mcpd):
    mcpd.puppet(capture_size=1000)
    control = mcpd.wire(None)

    def start(tool, **arguments):
        return control.ask("jobs/start", {"name": "p", "tool": tool, "arguments": arguments})

    def listed():
        return control.ask("jobs/list")["result"]["jobs"]

    large = []
    for _ in range(5):
        large.append(start("big", size=30 << 20)["result"]["id"])
        wait_for(lambda: listed()[-1]["state"] == "completed")
    assert [job["id"] for job in listed()] == large[1:]
    for _ in range(1001):
        control.ask("jobs/wait", {"id": start("echo")["result"]["id"]})
    assert len(listed()) == 1000 and "big" not in json.dumps(listed())
    replies = [start("stall" if number == 0 else "wait") for number in range(202)]
    assert replies[-1]["error"]["data"]["reason"] == "overloaded"
    assert len(listed()) <= 1200
