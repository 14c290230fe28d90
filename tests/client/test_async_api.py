"""`AsyncClient`, and what `Client` has gained beside it."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from support import MODERN_META, PUPPET, ROOT, cancellation, is_alive, request, tool_call, wait_for

from mcpd import AsyncClient, Client, McpdError
from mcpd.client import async_api, dialing


def text(result):
    return result["content"][0]["text"]


async def failure(awaitable):
    with pytest.raises(McpdError) as caught:
        await awaitable
    return caught.value


async def until(condition):
    return await asyncio.to_thread(wait_for, condition)


def run(scenario, **options):
    async def main():
        async with AsyncClient(timeout=60, **options) as client:
            await scenario(client)
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_calls_run_side_by_side_and_get_their_own_answers(mcpd, client):
    async def scenario(api):
        assert (await api.new("p", PUPPET))["state"] == "ready"
        gate = mcpd.folder / "gate"
        slow = asyncio.create_task(api.call("p", "wait", {"path": str(gate)}))
        words = [f"é{number}" for number in range(1000)]
        results = await asyncio.gather(*(api.call("p", "echo", {"message": w}) for w in words))
        assert list(map(text, results)) == words and not slow.done()
        gate.touch()
        await slow

        same_id = [api.send("p", tool_call(1, "echo", message=word)) for word in words[:20]]
        replies = await asyncio.gather(*same_id)
        assert [(r["id"], text(r["result"])) for r in replies] == [(1, w) for w in words[:20]]
        assert len(text(await api.call("p", "big", {"size": 3_000_000}))) == 3_000_000
        assert await api.tools("p") == client.tools("p")
        client.close()
        await until(lambda: client.servers()[0]["clients"] == 1)

        entries = await api.capture("p", last=0, follow=True)
        assert await api.send("p", {"method": "notifications/custom"}) is None
        assert (await anext(entries))["message"]["method"] == "notifications/custom"
        await api.kill("p")
        assert [entry async for entry in entries] == [] == await api.servers()

    run(scenario)


def test_a_call_that_is_given_up_is_cancelled_at_the_server(mcpd, client):
    def cancelled():
        return [m["params"]["requestId"] for m in mcpd.journal(method="notifications/cancelled")]

    async def waiting(api):
        before = len(mcpd.journal(method="tools/call"))
        call = asyncio.create_task(api.call("p", "wait"))
        arrived = await until(lambda: mcpd.journal(method="tools/call")[before:])
        return call, arrived[0]["id"]

    async def scenario(api):
        (bystander, last), (call, id) = await waiting(api), await waiting(api)
        call.cancel()
        assert await until(cancelled) == [id] and call.cancelled()
        assert (await failure(api.call("p", "wait", timeout=0.3))).reason == "timeout"
        await until(lambda: len(cancelled()) == 2)
        assert "cancel the asyncio task" in str(await failure(api.send("p", cancellation(1))))
        assert not bystander.done()
        await api.close()
        assert "closed" in str(await failure(bystander))
        await until(lambda: cancelled()[2:] == [last])

    mcpd.puppet()
    run(scenario)
    with pytest.raises(McpdError, match="timed out"):
        client.call("p", "wait", timeout=0.3)
    wait_for(lambda: len(cancelled()) == 4)
    with Client(timeout=0.001) as hasty:
        assert hasty.call("p", "echo", {"delay": 0.05}, timeout=60)
        assert hasty.call("p", "echo", {"delay": 0.05}, timeout=0)


def test_both_clients_fail_alike(mcpd, client):
    depth = 100_000  # Python 3.13 reads 10,000 levels.
    deep = '{"id":1,"method":"ping","params":{"a":%s}}' % ("[" * depth + "]" * depth)
    cases = [
        ("tool_error", "call", "p", "fail"),
        ("server_error", "call", "p", "nothing"),
        ("server_error", "call", "p", "result", {"value": 1}),
        ("unknown_server", "call", "q", "echo"),
        ("unknown_server", "send", "q", {"method": "notifications/custom"}),
        ("unknown_server", "tools", "q"),
        ("unknown_server", "capture", "q"),
        ("unknown_server", "kill", "q"),
        ("too_large", "call", "p", "echo", {"message": "x" * 2000}),
        ("bad_input", "call", "p", "echo", {"message": float("nan")}),
        ("bad_input", "call", "p", "echo", "message"),
        ("bad_input", "send", "p", deep),
        ("bad_input", "end_session", "p"),
        ("bad_input", "new", "q", "a command"),
        ("bad_input", "new", "q", []),
        ("bad_input", "new", "no/name", PUPPET),
        ("bad_input", "new", "p", ["another"]),
        ("server_unavailable", "new", "q", ["false"]),
    ]

    async def scenario(api):
        pid = json.loads(text(await api.call("p", "about")))["pid"]
        for reason, method, *arguments in cases:
            with pytest.raises(McpdError) as blocking:
                getattr(client, method)(*arguments)
            error = await failure(getattr(api, method)(*arguments))
            assert (error.reason, blocking.value.reason) == (reason, reason), (method, arguments)
        assert json.loads(text(await api.call("p", "about")))["pid"] == pid

        params = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
        await api.send("p", request(0, "initialize", params))
        assert "answers no questions" in text(await api.call("p", "ask"))
        listen = request("l", "subscriptions/listen", {"notifications": {}, "_meta": MODERN_META})
        assert await api.send("p", listen) == client.send("p", listen)
        assert (await failure(api.call("p", "crash"))).reason == "server_exited"

    mcpd.puppet(max_request=1000, share="none")
    run(scenario)


def test_it_outlives_the_daemon_and_tells_a_frozen_one(mcpd, client, monkeypatch):
    async def scenario(api):
        async def pid():
            return json.loads(text(await api.call("p", "about")))["pid"]

        (first,) = set(await asyncio.gather(*(pid() for _ in range(20))))  # These start it.
        assert first != json.loads(text(client.call("p", "about")))["pid"]
        await api.end_session("p")
        await until(lambda: not is_alive(first))
        await pid()
        mcpd("daemon", "stop")  # The loop does not run meanwhile, and has yet to see the end.
        await pid()

        daemon = mcpd.daemon_pid()
        monkeypatch.setattr(async_api, "SILENCE_TIMEOUT", 0.05)
        monkeypatch.setattr(dialing, "ANSWER_TIMEOUT", 0.2)
        await api.close()
        await api.send("p", {"method": "notifications/custom"})
        os.kill(daemon, signal.SIGSTOP)
        try:
            assert "frozen" in str(await failure(pid()))
        finally:
            os.kill(daemon, signal.SIGCONT)
        monkeypatch.setattr(dialing, "ANSWER_TIMEOUT", 60)
        assert await api.call("p", "echo", {"delay": 0.2})

    mcpd.configure(p={"command": PUPPET})
    run(scenario, session="mine")


PROGRAM = """
import asyncio
from typing import Any

from mcpd import AsyncClient, Client, McpdError


async def main() -> list[str]:
    async with AsyncClient(timeout=30, session="a") as client:
        state: str = (await client.new("time", ["mcp-server-time"], timeout=5))["state"]
        tools: list[dict[str, Any]] = await client.tools("time")
        try:
            results = await asyncio.gather(*(client.call("time", t["name"], {}) for t in tools))
        except McpdError as error:
            return [error.reason]
        async for entry in await client.capture("time", last=1):
            state = entry["client"]
        await client.kill("time")
        client.call("time", "forgotten")  # type: ignore[unused-coroutine]
        await client.call("time", "x", timeout="1s")  # type: ignore[arg-type]
    with Client() as blocking:
        blocking.new("time", ("mcp-server-time",), timeout=1)
    return [state, *(result["content"][0]["text"] for result in results)]
"""


@pytest.mark.slow
def test_a_program_that_uses_it_passes_mypy_strict(tmp_path):
    """Its two mistakes must be found too, or `--strict` reports their marks as unused."""
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    env = os.environ | {"MYPYPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
