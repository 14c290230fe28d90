"""An instance on an upstream in memory: no process, no pipe and no socket."""

import asyncio
import json

import pytest
from support import reason_of, tool_call

from mcpd import paths
from mcpd.config.settings import Settings
from mcpd.core.lifecycle import State
from mcpd.daemon.servers import records
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Caller, Definition
from mcpd.daemon.upstream.base import Description


class MemoryUpstream:
    """Does the handshake, and does with each call what its tool's name says."""

    def __init__(self, recipe, events):
        self.events = events

    async def open(self):
        pass

    def send(self, lines):
        for message in map(json.loads, lines):
            id, params = message.get("id"), message.get("params", {})
            if message["method"] == "initialize":
                self.reply(id, {"protocolVersion": "2025-11-25", "capabilities": {}})
            elif params.get("name") == "echo":
                self.reply(id, params["arguments"])
            elif params.get("name") == "fail":
                self.events.on_request_failed(b"%d" % id, b'{"code":1,"message":"HTTP 500"}')
            elif params.get("name") == "lose":
                self.events.on_lost("is gone", *params["arguments"].values())

    def reply(self, id, result):
        self.events.on_lines([json.dumps({"jsonrpc": "2.0", "id": id, "result": result}).encode()])

    async def close(self):
        return None

    def describe(self):
        return Description()


class QueueSink:
    def __init__(self):
        self.messages = asyncio.Queue()

    def deliver(self, messages):
        for message in messages:
            self.messages.put_nowait(message)

    def pause(self, is_paused):
        pass

    def close(self):
        pass


@pytest.fixture
def run(mcpd, monkeypatch):
    monkeypatch.setenv("MCPD_HOME", str(mcpd.home))

    async def main(script):
        is_free = asyncio.get_running_loop().create_future()
        is_free.set_result(None)
        definition = Definition(settings=Settings(command=("none",)))
        server = Server(
            "m", definition, mcpd.home, paths.server_socket("m"), lambda: is_free, MemoryUpstream
        )
        attachment = server.attach(sink := QueueSink(), Caller())

        async def call(id, tool, **arguments):
            attachment.send([json.dumps(tool_call(id, tool, **arguments)).encode()])
            line, request = await sink.messages.get()
            assert request == json.dumps(id).encode()
            return json.loads(line)

        await script(call, attachment.instance)
        server.close("the test is over")
        await server.stopped()

    return lambda script: asyncio.run(main(script))


def test_a_failed_request_costs_only_its_own_call(run):
    async def script(call, instance):
        assert (await call("a", "fail"))["error"]["message"] == "HTTP 500"
        assert (await call("b", "echo", n=1))["result"] == {"n": 1}
        assert instance.lifecycle.restarts == 0

    run(script)


def test_a_lost_upstream_is_replaced(run):
    async def script(call, instance):
        assert reason_of(await call(1, "lose")) == "server_exited"
        assert (await call(2, "echo", n=2))["result"] == {"n": 2}
        assert instance.lifecycle.restarts == 1

    run(script)


def test_a_loss_with_a_reason_of_its_own_waits_for_the_next_call(run):
    async def script(call, instance):
        assert reason_of(await call(1, "lose", reason="login_required")) == "login_required"
        await instance.settled()
        assert instance.lifecycle.state is State.FAILED
        assert (await call(2, "echo", n=2))["result"] == {"n": 2}

    run(script)


def test_an_upgrade_waits_for_no_start_that_has_begun_since_its_snapshot(mcpd):
    async def main():
        definition = Definition(settings=Settings(command=("none",)))
        server = Server("m", definition, mcpd.home, "", asyncio.Future, MemoryUpstream)
        server.lease(server.pool.resolve(Caller())).demand()  # Its turn never comes.
        resuming = asyncio.create_task(records.resumed(server))
        await asyncio.sleep(0)
        assert resuming.done()

    asyncio.run(main())
