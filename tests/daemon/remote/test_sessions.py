"""A remote session that is lost mends itself, and no call runs twice."""

import asyncio
import json
import queue
import random
import threading
from collections import Counter
from unittest.mock import Mock

import msgspec
import pytest
from support import PATIENCE, reason_of, request, text_of, tool_call, wait_for
from web_support import Handler, Listener, WebPuppet

from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.daemon.upstream.base import Recipe
from mcpd.daemon.upstream.http.messages import RemoteSession
from mcpd.daemon.upstream.http.transport import Transport
from mcpd.web import endpoint

TOOLS_CHANGED = "notifications/tools/list_changed"


@pytest.fixture
def server():
    with WebPuppet() as server:
        yield server


def reply_of(wire, id):
    heard = [
        message for message in wire.heard if message.get("id") == id and "method" not in message
    ]
    return heard[0] if heard else wire.reply(id)


def test_a_call_that_finds_its_session_forgotten_is_sent_on_a_new_one(mcpd, server):
    server.capabilities |= {"logging": {}, "resources": {"subscribe": True}}
    mcpd("new", "r", "--url", server.url)
    wire = mcpd.wire("r")
    wire.initialize()
    wire.ask("resources/subscribe", {"uri": "note://a"})
    wire.ask("logging/setLevel", {"level": "debug"})
    for server.unknown_session in (404, 400):
        server.sessions.clear()
        tools = [f"tool-{server.unknown_session}-{number}" for number in range(10)]
        wire.send(*(tool_call(tool, tool) for tool in tools))
        wire.expect(TOOLS_CHANGED)
        assert [text_of(reply_of(wire, tool)) for tool in tools] == [
            f"{tool} done" for tool in tools
        ]
        (session,) = server.sessions
        for method in ("resources/subscribe", "logging/setLevel"):
            wait_for(lambda: server.posted(method)[-1][0]["Mcp-Session-Id"] == session)  # noqa: B023
    assert set(Counter(server.ran).values()) == {1}
    first, *others = [message["params"] for _, message in server.posted("initialize")]
    assert others == [first, first]

    server.unknown_session = 404
    assert wire.call("end_session")["error"]["message"] == "r has forgotten the session"
    assert text_of(wire.call("next")) == "next done"
    assert server.ran.count("end_session") == 1 and mcpd.status("r")["restarts"] == 0


def test_a_lost_sessions_question_is_withdrawn_and_its_answer_goes_nowhere(mcpd, server):
    mcpd("new", "r", "--url", server.url)
    wire = mcpd.wire("r")
    wire.initialize(elicitation={})
    wire.send(tool_call("asks", "ask"))
    question = wire.expect("elicitation/create")
    server.sessions.clear()
    assert text_of(wire.call("next")) == "next done"
    assert reason_of(reply_of(wire, "asks")) == "server_exited"
    assert wire.expect("notifications/cancelled")["params"]["requestId"] == question["id"]
    wire.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})
    assert text_of(wire.call("next")) == "next done"
    assert not [asked for asked in server.requests if b"accept" in asked[3]]


def test_a_session_that_fails_is_replaced_but_not_for_an_outage(mcpd, server):
    mcpd("new", "r", "--url", server.url, "--set", "probe_interval=0.05")
    wire = mcpd.wire("r")
    (session,) = server.sessions
    server.outage = 502
    assert [wire.call("lost")["error"]["data"]["transient"] for _ in range(2)] == [True, True]
    wait_for(lambda: len(server.posted("initialize")) > 1)
    server.outage = None
    assert text_of(wire.call("next")) == "next done"
    assert server.posted("tools/call")[-1][0]["Mcp-Session-Id"] == session

    for status in (500, 200):
        server.broken[server.posted("tools/call")[-1][0]["Mcp-Session-Id"]] = status
        wire.expect(TOOLS_CHANGED)  # No call is made, so the probes have found it.
        assert text_of(wire.call("next")) == "next done"
    assert "the session has failed its probes" in mcpd("logs", "r").stdout


def test_a_server_that_keeps_no_session_is_given_up(mcpd, server):
    server.refused["tools/list"] = server.refused["ping"] = 404
    mcpd.configure(r={"url": server.url, "restart": False})
    mcpd("tools", "r", status=None)
    assert "keeps forgetting its sessions" in mcpd.wait_for_state("r", "failed")["reason"]


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_under_raced_faults_no_call_runs_twice(mcpd, server, seed):
    """A fault strikes at a random request, before or after it has run."""
    chance = random.Random(seed)

    class Requests(list):
        def append(self, asked):
            super().append(asked)
            if chance.random() < 0.03:
                server.unknown_session = chance.choice((400, 404, 404))
                server.sessions.clear()

    mcpd("new", "r", "--url", server.url)
    server.requests = Requests()
    wires, answered = mcpd.wires("r", 4), set()
    for round in range(10 * seed**3):
        kinds = ["next"] * 9 + ["hang_up", "drop", "404", "500", "end_session"]
        tools = [f"{chance.choice(kinds)}:{round}.{number}" for number in range(12)]
        for number, tool in enumerate(tools):
            wires[number % 4].send(tool_call(tool, tool))
        replies = [reply_of(wires[number % 4], tool) for number, tool in enumerate(tools)]
        answered |= {reply["id"] for reply in replies if "result" in reply}
    sent = Counter(message["params"]["name"] for _, message in server.posted("tools/call"))
    assert max(sent.values()) == 2 and set(Counter(server.ran).values()) == {1}
    assert answered <= set(server.ran) and [tool for tool in answered if sent[tool] == 2]


def test_each_session_has_its_own_cookies_and_nothing_shows_them(mcpd, server):
    server.machines = {}
    mcpd("new", "r", "--url", server.url, "--set", "share=none", "--set", "record=true")
    wires = mcpd.wires("r", 2)
    assert [text_of(wire.call("next")) for wire in wires] == ["next done"] * 2
    assert len({headers["Cookie"] for headers, _ in server.posted("tools/call")}) == 2
    assert wires[0].call("echo_cookie")["error"]["message"].endswith("oops: ***")
    server.sessions.clear()
    assert text_of(wires[0].call("next")) == "next done"
    assert not [headers for headers, _ in server.posted("initialize") if headers["Cookie"]]
    shown = mcpd("capture", "r").stdout + json.dumps(mcpd.status("r")) + mcpd("doctor").stdout
    shown += "".join(path.read_text() for path in mcpd.home.rglob("*") if path.is_file())
    assert "oops" in shown and "sticky-cookie" not in shown


def test_a_long_header_and_an_unfinished_last_event_are_accepted(mcpd, server):
    mcpd("new", "r", "--url", server.url)
    wire = mcpd.wire("r")
    for tool in ("long_header", "no_blank_line", "no_line_end"):
        assert text_of(wire.call(tool)) == f"{tool} done"


def test_a_task_is_polled_through_a_passing_fault_and_cancelled_if_given_up(mcpd, server):
    server.capabilities["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
    mcpd("new", "r", "--url", server.url)
    server.failing_polls = [429, 502]
    assert mcpd("call", "r", "task").stdout == "result\n"
    assert (server.failing_polls, server.posted("tasks/cancel")) == ([], [])
    server.failing_polls = [418]
    assert "HTTP 418" in mcpd("call", "r", "task", status=1).stderr
    assert len(server.posted("tasks/cancel")) == 1 and server.ran == ["task", "task"]


@pytest.mark.slow
def test_a_groups_client_hears_of_a_member_whose_outage_is_over(mcpd, server):
    server.outage = 502
    mcpd.configure(r={"url": server.url})
    host = mcpd.connect("@all")
    host.initialize()
    assert host.ask("tools/list")["result"]["tools"] == []
    reason = mcpd.wait_for_state("r", "failed")["reason"]
    assert reason.startswith("answered HTTP 502 Bad Gateway")
    asked = len(server.requests)
    wait_for(lambda: len(server.requests) > asked)
    host.heard.clear()
    server.outage = None
    host.expect(TOOLS_CHANGED)
    assert text_of(host.call("r__next")) == "next done"


class OlderTransport(Handler):
    """HTTP+SSE. The server's `sessions` has a queue for each stream."""

    def serve(self, path):
        sessions = self.server.sessions
        if self.command == "GET":
            sessions[address := f"/messages/{len(self.server.requests)}"] = replies = queue.Queue()
            self.stream(f"event: endpoint\ndata: {address}\n\n")
            while True:
                self.wfile.write(f"data: {json.dumps(replies.get())}\n\n".encode())
        if path not in sessions:
            return self.answer(404)
        message = json.loads(self.body)
        result = {"protocolVersion": "2024-11-05", "capabilities": {}, "content": []}
        tool = message.get("params", {}).get("name")
        if tool in ("stall", "late"):
            self.server.taken.append(tool)
        elif "id" in message:
            sessions[path].put({"jsonrpc": "2.0", "id": message["id"], "result": result})
        if tool == "late":
            self.server.may_accept.wait(PATIENCE)
        self.answer(202)


def test_a_session_of_the_older_transport_is_replaced_too(mcpd):
    with Listener(OlderTransport) as server:
        server.sessions, server.taken, server.may_accept = {}, [], threading.Event()
        mcpd("new", "r", "--url", f"{server.origin}/sse")
        wire = mcpd.wire("r")
        wire.send(tool_call("stall", "stall"), tool_call("late", "late"))
        wait_for(lambda: len(server.taken) == 2)
        assert "result" in wire.call("next")
        server.sessions.clear()
        assert "result" in wire.call("next")
        server.may_accept.set()
        assert [reason_of(reply_of(wire, id)) for id in server.taken] == ["server_exited"] * 2
        assert len(server.taken) == 2


def test_a_session_goes_on_in_another_transport_without_a_handshake(server, tmp_path):
    server.machines = {}
    recipe = Recipe(name="r", settings=Settings(url=server.url), secrets=Secrets(), log=Mock())
    target = endpoint.resolve(recipe.settings, {}, recipe.secrets)

    async def ask(session, message):
        replies = asyncio.Queue()
        events = Mock(on_lines=lambda lines, request: replies.put_nowait(lines[0]))
        transport = await Transport.open(recipe, events, target, tmp_path, session)
        transport.send(json.dumps(message).encode())
        reply = json.loads(await asyncio.wait_for(replies.get(), PATIENCE))
        transport.lose("is let go of")  # A run that is lost does not end its session.
        await transport.close()
        return reply, msgspec.json.decode(
            msgspec.json.encode(transport.session), type=RemoteSession
        )

    _, session = asyncio.run(ask(None, request(0, "initialize", {})))
    reply, _ = asyncio.run(ask(session, tool_call(1, "next")))
    assert text_of(reply) == "next done" and server.sessions == {session.id}
    assert len(server.posted("initialize")) == 1
