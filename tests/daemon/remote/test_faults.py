"""Whatever a remote server does, each call gets one answer, runs once, and the next one works."""

import asyncio
import json
import socket
from unittest.mock import Mock

import psutil
import pytest
from support import (
    DEMO,
    MODERN_META,
    PATIENCE,
    cancellation,
    reason_of,
    request,
    text_of,
    tool_call,
    wait_for,
)
from web_support import WebPuppet

from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings
from mcpd.daemon.upstream.base import Recipe
from mcpd.daemon.upstream.http.transport import Transport
from mcpd.web import endpoint

SECRET = "Bearer very-secret-value"
FAULTS = {
    "drop": ("server_exited", "r ended the stream before it answered"),
    "hang_up": ("server_exited", "r closed the connection before it answered"),
    "postpone_for_ever": ("server_exited", "Asked for the rest, it answered HTTP 405"),
    "stall": ("timeout", "r gave no answer within its timeout"),
    "429": ("overloaded", "r answered HTTP 429 Too Many Requests (Retry-After: 7): slow down"),
    "500": ("http_error", "r answered HTTP 500 Internal Server Error: oops: ***"),
    "404": ("http_error", "r answered HTTP 404 Not Found: No such page"),
    "html": ("http_error", "with a web page, which is no MCP reply: Hotel Wi-Fi"),
    "202": ("http_error", "r answered HTTP 202 Accepted, which is no MCP reply"),
    "other_json": ("http_error", "r answered with JSON that is no reply"),
    "redirect": ("server_unavailable", "r redirects to another origin, http://127.0.0.1:"),
    "endless_event": ("too_large", "past its max_reply of 100,000 bytes"),
    "huge_body": ("too_large", "past its max_reply of 100,000 bytes"),
}


@pytest.fixture
def server():
    with WebPuppet() as server:
        yield server


def test_a_fault_fails_its_own_call_alone(mcpd, server):
    with WebPuppet() as other:
        server.elsewhere = other.url
        mcpd(
            *(
                "new",
                "r",
                "--url",
                f"{server.origin}/moved",
                "--header",
                f"Authorization: {SECRET}",
            ),
            *("--set", "timeout=3", "--set", "max_reply=100000"),
        )
        wire = mcpd.wire("r")
        wire.send(*(tool_call(tool, tool) for tool in [*FAULTS, "own_error", "postpone"]))
        replies = {reply["id"]: reply for reply in (wire.receive() for _ in range(len(FAULTS) + 2))}
        assert other.requests == []
    for tool, (reason, words) in FAULTS.items():
        assert reason_of(replies[tool]) == reason, replies[tool]
        assert words in replies[tool]["error"]["message"]
    assert replies["own_error"]["error"] == {"code": -32000, "message": "its own"}
    assert text_of(replies["postpone"]) == "postpone done"

    assert text_of(wire.call("next")) == "next done" and wire.heard == []
    assert sorted(server.ran) == sorted([*replies, "next"])
    assert {headers["Authorization"] for _, _, headers, _ in server.requests} == {SECRET}
    assert server.requests[-1][2]["MCP-Protocol-Version"] == "2025-11-25"
    assert mcpd.status("r")["restarts"] == 0
    mcpd("stop", "r")
    assert server.sessions == set()


def test_a_call_fails_with_the_cause_if_its_answer_is_refused(mcpd, server):
    mcpd("new", "r", "--url", server.url)
    server.refused[None] = 503
    wire = mcpd.wire("r")
    wire.initialize(elicitation={})
    wire.send(tool_call("other", "stall"), tool_call("asks", "ask"))
    question = wire.expect("elicitation/create")
    wire.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}})
    fault = wire.reply("asks")["error"]["message"]
    assert fault.startswith("r did not take the answer to its question: it answered HTTP 503")
    wait_for(lambda: b"notifications/cancelled" in server.requests[-1][3])
    assert text_of(wire.call("next")) == "next done"
    assert [message for message in wire.heard if message.get("id") == "other"] == []


def test_a_call_that_is_cancelled_before_it_is_sent_never_runs(server, tmp_path):
    recipe = Recipe(name="r", settings=Settings(url=server.url), secrets=Secrets(), log=Mock())

    async def run():
        replies = asyncio.Queue()
        events = Mock(on_lines=lambda lines, request: replies.put_nowait(request))
        target = endpoint.resolve(recipe.settings, {}, recipe.secrets)
        transport = await Transport.open(recipe, events, target, tmp_path)
        transport.send(json.dumps(request(0, "initialize", {})).encode())
        await replies.get()
        for message in (tool_call(1, "unwanted"), cancellation(1), tool_call(2, "next")):
            transport.send(json.dumps(message).encode())
        await replies.get()
        await transport.close()

    asyncio.run(asyncio.wait_for(run(), PATIENCE))
    assert server.ran == ["next"]


def test_a_handshake_whose_end_is_lost_is_made_again(mcpd, server):
    server.refused["notifications/initialized"] = 503
    mcpd.configure(r={"url": server.url})
    mcpd("start", "r", status=None)
    wait_for(lambda: len(server.sessions) > 1)
    server.refused.clear()
    wait_for(lambda: mcpd("call", "r", "next", status=None).stdout == "next done\n")


def test_a_modern_client_with_its_own_handshake_reaches_a_legacy_server(mcpd, server):
    mcpd("new", "r", "--url", server.url, "--set", "share=none")
    for server.unknown_session in (400, 422, 500):
        wire = mcpd.wire("r")
        wire.send(tool_call(1, "next", MODERN_META))
        assert text_of(wire.reply(1)) == "next done"
        mcpd("restart", "r")  # So that the era is found out anew.
    assert sum(b"server/discover" in asked[3] for asked in server.requests) >= 3


def test_a_lost_network_is_an_exit(mcpd):
    with WebPuppet() as server:
        mcpd("new", "r", "--url", server.url)
        wire = mcpd.wire("r")
        wire.send(tool_call("open", "stall"))
        wait_for(lambda: "stall" in server.ran)
    assert reason_of(wire.reply("open")) == "server_exited"
    assert "Connection refused" in wire.call("lost")["error"]["message"]
    with WebPuppet(server.port) as again:
        assert text_of(wire.call("next")) == "next done"
    assert (server.ran, again.ran) == (["stall"], ["next"])
    assert [message for message in wire.heard if "id" in message] == []


def test_a_server_that_is_unreachable_at_first_works_once_it_is_there(mcpd):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        url = f"http://127.0.0.1:{port}/mcp?api_key=${{KEY}}"
        headers = {"X-Key": "${KEY}"}
        command = {"KEY": "echo from-a-command"}
        mcpd.configure(r={"url": url, "headers": headers, "env_command": command, "restart": False})
        assert "cannot be reached at http://127.0.0.1:" in mcpd("call", "r", "x", status=3).stderr
        assert "Connection refused" in mcpd("doctor", status=1).stdout
    with WebPuppet(port) as server:
        assert mcpd("call", "r", "next").stdout == "next done\n"
        _, path, headers, _ = server.requests[-1]
        assert (path, headers["X-Key"]) == ("/mcp?api_key=from-a-command", "from-a-command")
        assert mcpd.status("r")["url"] == url


def test_a_header_takes_its_variable_from_the_caller_if_the_daemon_lacks_it(mcpd, server):
    mcpd("daemon", "start")
    header = "Authorization: Bearer ${TOKEN}"
    mcpd("add", "r", "--url", server.url, "--header", header, env={"TOKEN": "of-the-first"})
    assert server.requests[0][2]["Authorization"] == "Bearer of-the-first"
    mcpd("daemon", "restart")
    assert mcpd("call", "r", "next", env={"TOKEN": "of-the-second"}).stdout == "next done\n"
    assert server.requests[-1][2]["Authorization"] == "Bearer of-the-second"
    kept = "".join(path.read_text() for path in mcpd.home.rglob("*") if path.is_file())
    assert "${TOKEN}" in kept and "of-the-" not in kept


def test_an_address_that_is_no_server_is_explained(mcpd, server):
    mcpd("new", "local", "--", *DEMO)
    libraries = [part.path for part in psutil.Process(mcpd.daemon_pid()).memory_maps()]
    assert [path for path in libraries if "msgspec" in path]
    assert not [path for path in libraries if "aiohttp" in path or "cryptography" in path]

    refusal = mcpd("new", "r", "--url", f"{server.origin}/typo", status=3).stderr
    assert "answered HTTP 404 Not Found with a web page: Not here" in refusal
    assert refusal.count(f"(at {server.origin}/typo); check the path in its url") == 1
    server.elsewhere = "/messages?session=1"
    refusal = mcpd("new", "r", "--url", f"{server.origin}/old", status=3).stderr
    assert f"names {server.origin}/messages as the address for its messages" in refusal
    with WebPuppet() as other:
        server.elsewhere = other.url
        refusal = mcpd("new", "r", "--url", f"{server.origin}/old", status=3).stderr
        assert "wants its messages at another origin" in refusal and other.requests == []
    for words, fault in (
        (("--url", server.url, "--", "cat"), "never both"),
        (("--header", "A: b", "--", "cat"), "--header needs --url"),
        (("--url", server.url, "--header", "no-colon"), "'Name: value'"),
        ((), "the command is missing"),
    ):
        assert fault in mcpd("new", "r", *words, status=2).stderr


def test_logout_leaves_a_server_without_a_login_running(mcpd, server):
    mcpd("new", "r", "--url", server.url)
    assert "had no login" in mcpd("logout", "r").stderr
    assert mcpd.status("r")["state"] == "ready"


def test_connect_defines_a_remote_server_and_keeps_to_its_url(mcpd, server):
    wire = mcpd.connect("r", "--url", server.url)
    assert wire.initialize()["result"]["serverInfo"]["name"] == "web-puppet"
    assert server.url in mcpd("ls").stdout
    assert "the server asks for no login" in mcpd("login", "r", status=2).stderr
    assert "--replace" in mcpd("new", "r", "--url", f"{server.origin}/moved", status=2).stderr
