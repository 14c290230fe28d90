"""Orders of events that real processes would meet only by chance, on upstreams in memory."""

import asyncio
import itertools
import json
import random
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import M, request, tool_call

from mcpd import paths
from mcpd.config.settings import settle
from mcpd.core import lifecycle
from mcpd.core.session.legacy import roots
from mcpd.daemon.budget import BUDGET
from mcpd.daemon.control.definition import New
from mcpd.daemon.control.rollback import try_beside_hosts
from mcpd.daemon.servers.run import StartLimiter
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing import lifetime, placement
from mcpd.daemon.sharing.profile import Caller, Definition
from mcpd.daemon.upstream.base import Description
from mcpd.wire.errors import McpdError

A, B = "file:///a", "file:///b"
UI = {"extensions": {"example/ui": {}}}


def line(message):
    return json.dumps({"jsonrpc": "2.0"} | message).encode()


class Upstream:
    """A legacy server. It does nothing else while it waits for the answer to a question."""

    numbers = itertools.count(1)

    def __init__(self, recipe, events):
        self.events = events
        self.argv = recipe.settings.argv
        self.seen = {"process": next(self.numbers), "roots": None}
        self.seen["cwd"] = recipe.directory or recipe.settings.cwd
        self.seen["key"] = (recipe.inherited or {}).get("KEY")
        self.input = asyncio.Queue()
        self.postponed = []
        self.task = None

    async def open(self):
        if "--broken" in self.argv:
            raise McpdError("it is broken")
        self.task = asyncio.create_task(self.run())

    async def close(self):
        if self.task:
            self.task.cancel()

    def describe(self):
        return Description()

    def send(self, lines):
        for each in lines:
            self.input.put_nowait(json.loads(each))

    async def run(self):
        while True:
            message = self.postponed.pop(0) if self.postponed else await self.input.get()
            if message["method"] == "server/discover":
                error = {"code": -32601, "message": "Method not found"}
                self.events.on_lines([line({"id": message["id"], "error": error})])
                continue
            result = await self.serve(message["method"], message.get("params", {}))
            if "id" in message:
                self.events.on_lines([line({"id": message["id"], "result": result})])

    async def serve(self, method, params):
        if method == "initialize":
            self.declared = self.seen["declared"] = params["capabilities"]
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}} | UI}
        asks_now = method == "notifications/initialized" and "--roots" in self.argv
        if (asks_now or params.get("name") == "roots") and "roots" in self.declared:
            answer = await self.ask("roots/list", {})
            self.seen["roots"] = [root["uri"] for root in answer.get("roots", [])]
        if params.get("name") == "greet" and "elicitation" in self.declared:
            await self.ask("elicitation/create", {"message": "Who?", "requestedSchema": {}})
        return self.seen | {"tools": []}

    async def ask(self, method, params):
        self.events.on_lines([line({"id": "q", "method": method, "params": params})])
        while "method" in (message := await self.input.get()):
            self.postponed.append(message)
        return message.get("result", {})


class Host:
    def __init__(self, server, root=None, modern=False, capabilities=None, **caller):
        self.root, self.modern = root, modern
        self.capabilities = (capabilities or {}) | ({"roots": {}} if root else {})
        self.messages = asyncio.Queue()
        self.pauses = []
        self.attachment = server.attach(self, Caller(**{"is_host": True} | caller))

    def deliver(self, messages):
        for text, _ in messages:
            message = json.loads(text)
            if message.get("method") == "roots/list":
                self.send({"id": message["id"], "result": {"roots": [{"uri": self.root}]}})
            elif "method" not in message:
                self.messages.put_nowait(message)

    def pause(self, is_paused):
        self.pauses.append(is_paused)

    def close(self):
        pass

    def send(self, message):
        self.attachment.send([line(message)])

    async def ask(self, method, **params):
        if self.modern:
            meta = {"protocolVersion": "2026-07-28", "clientCapabilities": self.capabilities}
            params["_meta"] = {M + key: value for key, value in meta.items()}
        self.send(request(1, method, params))
        reply = await self.messages.get()
        return reply.get("result", reply)

    async def initialize(self):
        await self.ask("initialize", protocolVersion="2025-11-25", capabilities=self.capabilities)
        self.send({"method": "notifications/initialized"})
        return self

    async def call(self, tool="about", **retry):
        result = await self.ask("tools/call", name=tool, **retry)
        if "inputRequests" not in result:
            return result
        answers = {key: {"roots": [{"uri": self.root}]} for key in result["inputRequests"]}
        state = {key: result[key] for key in result.keys() & {"requestState"}}
        return await self.call(tool, inputResponses=answers, **state)


def definition(*arguments, connect=True, defaults=None, **params):
    params = {"entry_variables": [], "environment": {}} | params
    return New(name="s", command=["s", *arguments], connect=connect, **params).definition(
        defaults or {}
    )


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("MCPD_HOME", str(tmp_path))

    async def main(script, first):
        is_free = asyncio.get_running_loop().create_future()
        is_free.set_result(None)
        server = Server("s", first, tmp_path, paths.server_socket("s"), lambda: is_free, Upstream)
        try:
            await asyncio.wait_for(script(server), 30)
        finally:
            server.close("the test is over")
            await server.stopped()

    return lambda script, first=None: asyncio.run(main(script, first or definition()))


def test_a_server_that_blocks_on_its_roots_still_lists_and_then_gets_them(run):
    async def script(server):
        host = Host(server, A, modern=True)
        assert (await host.ask("tools/list"))["tools"] == []
        assert (await host.call())["roots"] == [A]

    run(script, definition("--roots"))


def test_two_hosts_with_one_label_each_keep_their_roots(run):
    async def script(server):
        hosts = [await Host(server, root, session="x").initialize() for root in (A, B)]
        first, second = [await host.call() for host in hosts]
        assert (first["roots"], second["roots"]) == ([A], [B])
        shell = Host(server, session="x", is_host=False)
        assert (await shell.call())["process"] == first["process"]

    run(script, definition("--roots"))


def test_what_one_process_has_shown_holds_nobody_for_ever_at_another(run):
    async def script(server):
        other = definition(environment={"API_KEY": "other"})
        server.add_definition(other)
        asker = await Host(server, A, definition=server.pool.definitions.all[0]).initialize()
        caller, quiet = [await Host(server, r, definition=other).initialize() for r in (A, B)]
        process = (await caller.call())["process"]
        await asker.call("roots")
        late = await Host(server, B, definition=other).initialize()
        assert [(await host.call("roots"))["roots"] for host in (late, quiet)] == [[B], [B]]
        assert (await caller.call())["process"] == process

    run(script)


def test_roots_that_change_while_a_server_is_stopped_count_once_it_is_started(run):
    async def script(server):
        host = await Host(server, A).initialize()
        await host.call()
        server.stop("it is stopped")
        host.root = B
        host.send({"method": "notifications/roots/list_changed"})
        server.accept_requests()
        assert (await host.call())["roots"] == [B]

    run(script, definition("--roots"))


def test_a_client_stays_in_its_directory_when_the_server_is_replaced_from_another(run):
    def defined_in(directory):
        return definition(connect=False, cwd=directory, set=["share=cwd"])

    async def script(server):
        host = await Host(server, cwd="/a").initialize()
        server.redefine(defined_in("/b"))
        await host.call()
        assert (await host.call())["cwd"] == "/a"

    run(script, defined_in("/a"))


def test_a_replacement_leaves_no_copies_of_itself(run):
    async def script(server):
        server.add_definition(definition("other"))
        for each in server.pool.definitions.all:
            host = await Host(server, definition=each).initialize()
            host.attachment.leave()
        server.redefine(definition(connect=False, set=["share=auto"]))
        await server.stopped()
        assert server.instances == []

    run(script)


def test_a_host_with_another_key_leaves_what_new_has_made_to_its_scripts(run):
    own = definition(connect=False, set=["share=auto"], environment={"API_KEY": "own"})

    async def script(server):
        shell = Host(server, is_host=False)
        process = (await shell.call())["process"]
        shell.attachment.leave()
        for key in ("own", "other"):
            server.add_definition(brought := definition(environment={"API_KEY": key}))
            (await Host(server, definition=brought).initialize()).attachment.leave()
        assert server.pool.definitions.all[0] is own
        assert (await Host(server, definition=own).call())["process"] == process

    run(script, own)


@pytest.mark.parametrize(
    "sets",
    [
        ("env_file=.env", "env_file=.env"),
        ("env_file=/work.env", "env_file=/private.env"),
        ("env_command.TOKEN=pass work", "env_command.TOKEN=pass private"),
        ("roots=/work", "roots=/private"),
    ],
)
def test_hosts_whose_keys_or_roots_come_from_other_places_do_not_share(run, sets):
    first, second = definition(cwd="/a", set=[sets[0]]), definition(cwd="/b", set=[sets[1]])

    async def script(server):
        hosts = [Host(server, definition=each) for each in (first, second)]
        assert hosts[0].attachment.instance is not hosts[1].attachment.instance

    run(script, first)


def test_a_pane_is_waited_for_through_a_move_and_counts_in_the_memory_budget(run):
    async def script(server):
        before, pane = BUDGET.total, server.pane()
        first = pane.attachment.instance
        greeting = {"protocolVersion": "2025-11-25", "capabilities": UI}
        pane.type(json.dumps(request(1, "initialize", greeting)) + "\n")
        await pane.settled()
        assert pane.attachment.instance is not first and len(pane.received) == 1
        pane.type("x" * 10_000)
        assert BUDGET.total > before + 10_000 + len(pane.received[0])
        pane.attachment.leave()
        assert BUDGET.total == before

    run(script)


def test_paused_clients_cost_an_event_one_call_and_all_resume(run):
    async def script(server):
        hosts = [Host(server) for _ in range(3)]
        for host in hosts:
            host.send(tool_call(1, "about", padding="x" * (5 << 20)))
        assert [host.pauses for host in hosts] == [[True]] * 3
        assert len(hosts[0].attachment.instance.watchers) <= 1
        while any(host.pauses != [True, False] for host in hosts):
            await asyncio.sleep(0.01)

    run(script)


def test_a_start_that_a_client_has_come_to_wait_for_goes_first(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)

    async def main():
        limiter, started, awaited = StartLimiter(), [], set()

        async def start(number):
            give_back = await limiter.turn(lambda: number in awaited)
            started.append(number)
            await asyncio.sleep(0)
            awaited.update((4, 5))
            give_back()

        await asyncio.gather(*map(start, range(6)))
        return started

    assert asyncio.run(main()) == [0, 1, 4, 5, 2, 3]


@pytest.mark.parametrize("share", ["auto", "cwd", "none"])
@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_each_host_is_answered_and_with_its_own_roots(run, monkeypatch, share, seed):
    monkeypatch.setattr(roots, "_TIME_TO_APPLY", 0)
    chance, asks_at_once = random.Random(seed), seed % 2

    async def dawdle():
        for _ in range(chance.randrange(30)):
            await asyncio.sleep(0)

    async def visit(server):
        await dawdle()
        host = Host(server, chance.choice([A, B, None]), modern=chance.random() < 0.3)
        if not host.modern:
            await host.initialize()
        for _ in range(chance.randrange(4)):
            await dawdle()
            if host.root and not host.modern and chance.random() < 0.3:
                host.root = chance.choice([A, B])
                host.send({"method": "notifications/roots/list_changed"})
            if chance.random() < 0.1:
                server.restart()
            result = await host.call("roots")
            if "error" in result:
                assert result["error"]["data"]["reason"] == "server_exited"
            elif result["roots"] or asks_at_once:  # Two calls at once may leave it without any.
                assert result["roots"] == ([host.root] if host.root else None)
        host.attachment.leave()

    async def script(server):
        await asyncio.gather(*(visit(server) for _ in range(8)))
        assert not server.pool.attachments and not any(each.leases for each in server.instances)

    run(script, definition(*["--roots"] * asks_at_once, set=[f"share={share}"]))


def test_a_shell_in_the_first_of_many_projects_gets_its_own(run):
    def made_in(number):
        own = definition(cwd=f"/{number}", environment={"KEY": str(number)})
        return replace(own, project=f"/{number}")

    async def script(server):
        for number in range(1, 103):
            server.add_definition(made_in(number))
        seen = await Host(server, is_host=False, cwd="/0/src", project="/0").call()
        assert (seen["cwd"], seen["key"]) == ("/0", "0")

    run(script, made_in(0))


def test_placing_a_crowd_of_twins_with_roots_takes_a_few_steps_for_each(run, monkeypatch):
    looks, roots_of = itertools.count(), placement._roots_of
    monkeypatch.setattr(placement, "_roots_of", lambda client: (next(looks), roots_of(client))[1])

    async def visit(host):
        return (await (await host.initialize()).call("roots"))["process"]

    async def script(server):
        hosts = [Host(server, A) for _ in range(100)]
        assert len(set(await asyncio.gather(*map(visit, hosts)))) == 1
        assert next(looks) < 20 * len(hosts)

    run(script, definition("--roots"))


def test_only_the_processes_that_nobody_has_called_sleep_while_hosts_are_connected(
    run, monkeypatch
):
    monkeypatch.setattr(lifetime, "UNATTENDED_TIMEOUT", 0.05)

    async def script(server):
        caller = await Host(server, cwd="/a").initialize()
        process = (await caller.call())["process"]
        lister = await Host(server, cwd="/b").initialize()
        sleeper = lister.attachment.instance
        while not sleeper.is_resting:
            assert (await lister.ask("tools/list"))["tools"] == []
            await asyncio.sleep(0.005)
        assert (await lister.ask("tools/list"))["tools"] == [] and sleeper.is_resting
        assert (await caller.call())["process"] == process
        assert (await lister.call())["cwd"] == "/b"

    run(script, Definition(settings=settle({"command": "s", "share": "auto"}, {})))


class Twin(NamedTuple):
    """All that a generated host would have started its own process with."""

    cwd: str
    key: str
    root: str | None
    modern: bool
    samples: bool


TWINS = st.builds(
    Twin,
    st.sampled_from(["/a", "/b"]),
    st.sampled_from(["one", "other"]),
    st.sampled_from([A, B, None]),
    st.booleans(),
    st.booleans(),
)
MISHAPS = ["crash", "restart", "failed replacement", "reload", "leave", "new roots", "call"]


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(MISHAPS), st.integers(0, 99)) | TWINS, max_size=16))
def test_whatever_happens_each_host_has_the_process_of_its_key_and_twins_have_one(
    run, monkeypatch, steps
):
    monkeypatch.setattr(roots, "_TIME_TO_APPLY", 0)
    monkeypatch.setattr(lifecycle, "_FIRST_BACKOFF", 0)
    hosts, defaults = {}, {}

    async def arrive(server, twin):
        environment = {"KEY": twin.key, "TMUX_PANE": str(len(hosts))}
        own = definition("--roots", cwd=twin.cwd, environment=environment, defaults=defaults)
        server.add_definition(own)
        capabilities = {"sampling": {}} if twin.samples else {}
        host = Host(server, twin.root, twin.modern, capabilities, cwd=twin.cwd, definition=own)
        hosts[host if twin.modern else await host.initialize()] = twin

    async def suffer(server, mishap, host):
        if mishap == "crash":
            host.attachment.instance.on_crashed("crashed")
        elif mishap == "restart":
            server.restart()
        elif mishap == "failed replacement":
            with pytest.raises(McpdError, match="it is broken"):
                await try_beside_hosts(server, definition("--broken", connect=False), Caller())
        elif mishap == "reload":
            defaults["timeout"] = server.settings.timeout + 1
            server.apply_defaults(defaults)
        elif mishap == "leave":
            del hosts[host]
            host.attachment.leave()
        elif mishap == "new roots" and host.root and not host.modern:
            host.root = A if host.root == B else B
            hosts[host] = hosts[host]._replace(root=host.root)
            host.send({"method": "notifications/roots/list_changed"})
        elif mishap == "call":
            await check(host)

    async def check(host):
        seen, twin = await host.call("roots"), hosts[host]
        assert (seen["cwd"], seen["key"]) == (twin.cwd, twin.key)
        assert seen["declared"] == host.capabilities
        assert seen["roots"] == ([twin.root] if twin.root else None)
        return seen["process"]

    async def script(server):
        for step in steps:
            if isinstance(step, Twin):
                await arrive(server, step)
            elif hosts:
                await suffer(server, step[0], list(hosts)[step[1] % len(hosts)])
        await asyncio.gather(*map(check, hosts))
        pairs = {(twin, await check(host)) for host, twin in hosts.items()}
        assert len(pairs) == len(set(hosts.values())) == len({process for _, process in pairs})

    run(script, definition("--roots"))
