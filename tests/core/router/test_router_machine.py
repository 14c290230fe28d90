"""Whatever happens in whatever order: one answer each, to the right client, and no second run."""

import itertools
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from rig import Rig
from support import MODERN_META, M, cancellation, request

from mcpd.core.router.events import UpstreamCongested

PICK = st.integers(0, 50)
IDS = [0, "0", 1]


class Sharing(RuleBasedStateMachine):
    @initialize(modern=st.booleans(), serialize=st.booleans())
    def set_up(self, modern, serialize):
        self.rig = Rig(modern, serialize=serialize, timeout=100)
        self.keys = itertools.count()
        self.awaited = {}  # client: {id: the key of its request}
        self.questions = []  # client, the question's id
        self.resumable = []  # client, key, the result that asked for input
        self.owners = {}  # key: client
        self.running = []  # the requests that this process has been sent, answered ones too
        self.answered = set()  # their ids
        self.ran = set()
        self.notes_due = []
        self.checked_at = 0
        self.rig.start()
        self.connect()
        self.connect()

    def client(self, pick):
        return list(self.awaited)[pick % len(self.awaited)]

    @rule()
    def connect(self):
        client = self.rig.join()
        client.capabilities, client.version = b'{"elicitation":{}}', "2025-03-26"
        self.awaited[client] = {}

    @precondition(lambda self: len(self.awaited) > 1)
    @rule(pick=PICK)
    def disconnect(self, pick):
        del self.awaited[client := self.client(pick)]
        self.rig.leave(client)

    def send_call(self, client, id, key, modern, **more):
        self.awaited[client][id], self.owners[key] = key, client
        meta = {"progressToken": id} | (MODERN_META | {M + "logLevel": "info"} if modern else {})
        self.rig.client_says(
            client, request(id, "tools/call", {"name": "t", "key": key, "_meta": meta} | more)
        )

    @rule(pick=PICK, id=st.sampled_from(IDS), modern=st.booleans())
    def call(self, pick, id, modern):
        if id not in self.awaited[client := self.client(pick)]:
            self.send_call(client, id, next(self.keys), modern)

    @rule(pick=PICK)
    def call_in_a_batch(self, pick):
        """Its ids are its own, since a member's reply may be kept back for long."""
        client, batch = self.client(pick), []
        for key in itertools.islice(self.keys, 2):
            id = f"b{key}"
            self.awaited[client][id], self.owners[key] = key, client
            batch.append(request(id, "tools/call", {"name": "t", "key": key}))
        self.rig.client_says(client, batch)

    @rule(pick=PICK, id=st.sampled_from(IDS), method=st.sampled_from(["subscribe", "unsubscribe"]))
    def change_a_subscription(self, pick, id, method):
        if id not in self.awaited[client := self.client(pick)]:
            self.awaited[client][id] = None
            self.rig.client_says(client, request(id, f"resources/{method}", {"uri": "u"}))

    @precondition(lambda self: self.rig.modern and self.open_calls())
    @rule(pick=PICK)
    def log(self, pick):
        params = self.open_calls()[pick % len(self.open_calls())]["params"]
        is_awaited = params["key"] in self.awaited.get(self.owners[params["key"]], {}).values()
        if is_awaited and M + "logLevel" in params["_meta"]:
            note = {"level": "info", "key": params["key"]}
            self.rig.server_says({"method": "notifications/message", "params": note})

    @rule(pick=PICK, id=st.sampled_from(IDS))
    def cancel(self, pick, id):
        self.awaited[client := self.client(pick)].pop(id, None)
        self.rig.client_says(client, cancellation(id))

    @precondition(lambda self: self.running)
    @rule(pick=PICK)
    def reply(self, pick):
        """Also late, and twice."""
        sent = self.running[pick % len(self.running)]
        self.answered.add(sent["id"])
        self.rig.server_says(
            {"id": sent["id"], "result": {"key": sent.get("params", {}).get("key")}}
        )

    def open_calls(self):
        return [
            m for m in self.running if m["method"] == "tools/call" and m["id"] not in self.answered
        ]

    @precondition(lambda self: self.open_calls())
    @rule(pick=PICK)
    def progress(self, pick):
        params = self.open_calls()[pick % len(self.open_calls())]["params"]
        if "progressToken" not in params.get("_meta", {}):
            return
        if params["key"] in self.awaited.get(self.owners[params["key"]], {}).values():
            self.notes_due.append(params["key"])
        note = {"progressToken": params["_meta"]["progressToken"], "key": params["key"]}
        self.rig.server_says({"method": "notifications/progress", "params": note})

    @precondition(lambda self: self.open_calls())
    @rule(pick=PICK)
    def ask(self, pick):
        sent = self.open_calls()[pick % len(self.open_calls())]
        question = {"method": "elicitation/create", "params": {"key": sent["params"]["key"]}}
        if self.rig.modern:
            self.answered.add(sent["id"])
            self.ran.discard(sent["params"]["key"])  # it is sent again on purpose
            result = {"resultType": "input_required", "inputRequests": {"q": question}}
            self.rig.server_says({"id": sent["id"], "result": result})
        elif sent["at"] > self.rig.now - 30:  # a cancelled call counts no longer than that
            self.rig.server_says({"id": next(self.keys)} | question)

    @precondition(lambda self: self.questions)
    @rule(pick=PICK)
    def answer(self, pick):
        client, id = self.questions.pop(pick % len(self.questions))
        if client in self.awaited:
            self.rig.client_says(client, {"id": id, "result": {}})

    @precondition(lambda self: self.resumable)
    @rule(pick=PICK, id=st.sampled_from(IDS))
    def resume(self, pick, id):
        client, key, result = self.resumable.pop(pick % len(self.resumable))
        if client in self.awaited and id not in self.awaited[client]:
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            self.send_call(
                client,
                id,
                key,
                True,
                inputResponses={name: {} for name in result["inputRequests"]},
                **state,
            )

    @rule()
    def exit_or_start(self):
        self.running, self.answered = [], set()
        self.rig.crash() if self.rig.router.handshake else self.rig.start()

    @rule(blocked=st.booleans())
    def fill_or_drain_the_pipe(self, blocked):
        self.rig.feed(UpstreamCongested(blocked))

    @rule(seconds=st.sampled_from([0.2, 0.2, 31, 101]))
    def wait(self, seconds):
        self.rig.wait(seconds)

    @invariant()
    def each_message_is_where_it_belongs(self):
        rig = self.rig
        for sent in rig.to_server:
            if sent.get("method") == "tools/call":
                assert sent["params"]["key"] not in self.ran
                self.ran.add(sent["params"]["key"])
            if "method" in sent and "id" in sent:
                self.running.append(sent | {"at": self.checked_at})
        rig.to_server.clear()
        self.checked_at = rig.now
        for client, awaited in self.awaited.items():
            for message in rig.to_client.pop(client, ()):
                for member in message if isinstance(message, list) else [message]:
                    self.check(client, awaited, member)
        assert self.notes_due == []

    @invariant()
    def the_indexes_agree_with_the_books(self):
        table = self.rig.router._table
        callers = [call.client for call in table.sent.values() if call.client is not table.own]
        if table.policy.serialize:
            assert len(table.callers) <= 1
            # A call keeps its turn between the rounds of a modern server.
            callers += [
                call.client
                for client in self.awaited
                for call in client.calls
                if self.rig.modern and call.rounds and call.upstream_id not in table.sent
            ]
        assert table.callers == Counter(callers)
        subscribers = {client for client in self.awaited if client.uris}
        assert set(table.subscriptions.clients_by_uri.get("u", ())) == subscribers
        for client in self.awaited:
            assert all(call.is_open for call in client.calls)
            assert set((client.by_id or {}).values()) <= {*client.calls, *client.parked}

    def check(self, client, awaited, message):
        params = message.get("params")
        if "method" not in message:
            key = awaited.pop(message["id"])
            result = message.get("result", {"key": key})
            if "inputRequests" in result:
                assert {
                    self.owners[q["params"]["key"]] for q in result["inputRequests"].values()
                } == {client}
                self.resumable.append((client, key, result))
            else:
                assert result.get("key") == key
        elif message["method"] == "notifications/progress":
            assert awaited[params["progressToken"]] == params["key"] == self.notes_due.pop()
        elif message["method"] == "notifications/message":
            assert self.owners[params["key"]] is client
        elif message["method"] == "elicitation/create":
            assert self.owners[params["key"]] is client
            self.questions.append((client, message["id"]))

    def teardown(self):
        if hasattr(self, "rig"):
            self.rig.wait(1000)
            self.rig.jump(0)
            self.each_message_is_where_it_belongs()
            assert not any(self.awaited.values())
            assert not self.rig.router.is_busy
            for client in self.owners.values():
                assert not (client.calls or client.parked or client.lingering or client.by_id)
                assert not (client.queued or client.retained)


TestSharing = Sharing.TestCase
TestSharing.settings = settings(max_examples=200, stateful_step_count=60)
