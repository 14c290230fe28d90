"""The tasks of both eras, through `call` and through jobs, on servers made by a plain `new`."""

import asyncio
import signal

import pytest
from support import SERVERS, everything, json_lines, outside, wait_for

from mcpd import AsyncClient, Client, McpdError

RESEARCH = ("call", "s", "simulate-research-query", "topic=bees")


def sent(mcpd, method):
    lines = json_lines(mcpd("capture", "s").stdout)
    return [line for line in lines if line["message"].get("method") == method]


def test_the_legacy_task_of_server_everything(mcpd):
    # It suggests polling once a second, so only the job keeps it from being idle in between.
    mcpd("new", "s", "--set", "idle_timeout=700ms", "--", *everything())
    id = mcpd(*RESEARCH, "ambiguous=true", "--detach").stdout.strip()
    assert "bees" in mcpd.json("job", "wait", id, status=5)["message"]
    assert "one of" in mcpd("job", "answer", id, "interpretation=odd", status=2).stderr
    mcpd("job", "answer", id, "interpretation=historical")
    assert "Report: bees (historical)" in mcpd("job", "wait", id).stdout

    plain = mcpd(*RESEARCH, "ambiguous=true", "--answer", '{"interpretation":"technical"}')
    assert "Report: bees (technical)" in plain.stdout

    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)):
        polls, cancellations = len(sent(mcpd, "tasks/get")), len(sent(mcpd, "tasks/cancel"))
        call = mcpd.spawn(*RESEARCH)
        wait_for(lambda polls=polls: len(sent(mcpd, "tasks/get")) > polls)
        call.send_signal(number)
        assert call.wait() == status and len(sent(mcpd, "tasks/cancel")) == cancellations + 1


def test_a_task_that_waits_is_no_rival_for_another_calls_question(mcpd):
    mcpd("new", "s", "--", *everything())
    id = mcpd(*RESEARCH, "ambiguous=true", "--detach").stdout.strip()
    mcpd("job", "wait", id, status=5)
    asking = ("call", "s", "trigger-elicitation-request", "--answer", '{"name":"Ada"}')
    assert "Name: Ada" in mcpd(*asking).stdout
    mcpd("job", "cancel", id)
    assert "Name: Ada" in mcpd(*asking).stdout


def test_the_python_api_follows_a_task_and_cancels_it_at_its_timeout(mcpd, client):
    mcpd("new", "s", "--", *everything())
    result = client.call("s", "simulate-research-query", {"topic": "bees"})
    assert "Report: bees" in result["content"][0]["text"]
    with Client(timeout=2.5) as hasty, pytest.raises(McpdError, match="timed out"):
        hasty.call("s", "simulate-research-query", {"topic": "wasps"})
    assert len(sent(mcpd, "tasks/cancel")) == 1


def test_the_asyncio_api_follows_the_tasks_of_both_eras_and_cancels_them(mcpd, client):
    async def follow_and_cancel(tool, quick, slow):
        async with AsyncClient(timeout=60) as api:
            result = await api.call("s", tool, quick)
            polls = len(sent(mcpd, "tasks/get"))
            call = asyncio.create_task(api.call("s", tool, slow))
            await asyncio.to_thread(wait_for, lambda: len(sent(mcpd, "tasks/get")) > polls)
            call.cancel()
            await asyncio.wait([call])
            assert call.cancelled() and len(sent(mcpd, "tasks/cancel")) == 1
        return result["content"][0]["text"]

    client.new("s", everything())
    topics = {"topic": "bees"}, {"topic": "wasps"}
    assert "Report: bees" in asyncio.run(follow_and_cancel("simulate-research-query", *topics))
    client.kill("s")
    client.new("s", [outside("fastmcp/bin/python"), str(SERVERS / "fastmcp_jobs.py")])
    numbers = {"number": 3}, {"number": 1, "seconds": 600}
    assert asyncio.run(follow_and_cancel("double", *numbers)) == "6"


def test_a_job_shows_an_address_to_open(mcpd):
    mcpd("new", "s", "--set", 'client_capabilities={"elicitation":{"url":{}}}', "--", *everything())
    url = "https://example.com/in"
    # An answer that was given beforehand must not accept an address that nobody has seen.
    words = ("trigger-url-elicitation", f"url={url}", "--answer", "{}", "--detach")
    id = mcpd("call", "s", *words).stdout.strip()
    assert mcpd.json("job", "wait", id, status=5)["url"] == url
    mcpd("job", "answer", id)
    assert "accept" in mcpd("job", "wait", id).stdout


def test_the_modern_tasks_of_fastmcp(mcpd, client):
    mcpd("new", "s", "--", outside("fastmcp/bin/python"), SERVERS / "fastmcp_jobs.py")
    assert mcpd("call", "s", "double", "number=2").stdout == "4\n"
    assert mcpd("call", "s", "ask_age", "--answer", '{"age":3}').stdout == "3 years\n"
    assert client.call("s", "double", {"number": 3})["structuredContent"] == {"result": 6}

    id = mcpd("call", "s", "ask_age", "--detach").stdout.strip()
    assert mcpd.json("job", "wait", id, status=5)["message"] == "How old?"
    mcpd("job", "answer", id, "age=4")
    assert mcpd.json("job", "wait", id, "--structured") == {"result": "4 years"}

    polls = len(sent(mcpd, "tasks/get"))
    id = mcpd("call", "s", "double", "number=1", "seconds=600", "--detach").stdout.strip()
    wait_for(lambda: len(sent(mcpd, "tasks/get")) > polls)
    mcpd("job", "cancel", id)
    assert sent(mcpd, "tasks/cancel")
