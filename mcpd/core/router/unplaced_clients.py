"""Holds a client's calls back until it is settled which process is to serve that client.

The router does not choose. It says `PlaceNeeded`, and is told to serve the client, to let it go to
another router, or first to find out its roots. A client that is settled costs a message nothing.
"""

from functools import partial

from mcpd.core import requests
from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.router.dispatcher import Dispatcher
from mcpd.core.session.legacy.suspended_calls import SuspendedCalls
from mcpd.core.state import NO_ROOTS, Call, ClientState
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, build, member, members
from mcpd.wire.protocol import RESUMABLE

_ROOTS_TIMEOUT = 10.0
_ROOTS_KEY = "mcpd-roots"
# A legacy client can be asked for its roots only after these.
_BEFORE_ROOTS = frozenset({"initialize", "logging/setLevel"})


class UnplacedClients:
    def __init__(self, table: CallTable, dispatcher: Dispatcher, suspended: SuspendedCalls) -> None:
        self._table = table
        self._dispatcher = dispatcher
        self._suspended = suspended
        self._wanted: set[ClientState] = set()  # The clients whose roots are needed.
        self._asked: dict[ClientState, bytes] = {}  # Each client has the id of its question.

    def on_call(self, call: Call) -> None:
        """Takes a request of a client that is held."""
        client = call.client
        if call.method == "ping":
            self._dispatcher.admit(call)
            return
        if call.method == "initialize" or (call.modern and not client.introduction):
            client.introduce(requests.introduction(call))
        if client in self._wanted and call.modern:
            self._take_roots_from_retry(call)
        if self._suspended.awaits(call):
            self._dispatcher.admit(call)  # The retry resumes a call that runs in this process.
        elif client in self._wanted:
            self._hold_for_roots(call)
        else:
            self._table.hold(call)
            self._table.notify(events.PlaceNeeded(client))

    def on_held(self, event: events.ClientHeld) -> None:
        event.client.hold()
        self._dispatcher.hold_waiting(event.client)

    def on_placed(self, event: events.ClientPlaced) -> None:
        client = event.client
        client.place()
        self.forget(client)
        for call in self._table.take_held(client):
            self._dispatcher.admit(call)

    def forget(self, client: ClientState) -> None:
        self._wanted.discard(client)
        if asked := self._asked.pop(client, None):
            self._table.withdraw(client, asked, "the answer is no longer needed")

    # Finding out a client's roots

    def on_roots_wanted(self, event: events.RootsWanted) -> None:
        client = event.client
        self._wanted.add(client)
        for call in self._table.take_held(client):
            self._hold_for_roots(call)
        if client.is_initialized:
            self._ask(client)

    def on_initialized(self, client: ClientState) -> None:
        client.on_initialized()
        if client in self._wanted:
            self._ask(client)

    def on_roots_changed(self, client: ClientState) -> None:
        """Roots that nobody has needed so far are not needed now."""
        if client.roots is None and client not in self._asked:
            return
        self.forget(client)
        client.set_roots(None)
        self.on_held(events.ClientHeld(client))
        self._table.notify(events.PlaceNeeded(client))

    def _hold_for_roots(self, call: Call) -> None:
        if call.modern and call.method in RESUMABLE:
            # A modern client can be asked only through one of its requests.
            question = build({_ROOTS_KEY: b'{"method":"roots/list","params":{}}'})
            result = build({"resultType": b'"input_required"', "inputRequests": question})
            self._table.answer(call, True, result)
        elif call.modern or call.method in _BEFORE_ROOTS:
            self._dispatcher.admit(call)
        else:
            self._table.hold(call)
            self._ask(call.client)

    def _take_roots_from_retry(self, call: Call) -> None:
        answers = members(call.fields.get("inputResponses"))
        if _ROOTS_KEY in answers:
            del call.fields["inputResponses"]
            call.params = jsonrpc.with_meta(call.fields, call.meta)
            self._on_roots(call.client, True, answers[_ROOTS_KEY])
            return
        for answer in answers.values():
            if "roots" in members(answer):  # The server's own question was passed on.
                self._on_roots(call.client, True, answer)

    def _ask(self, client: ClientState) -> None:
        table = self._table
        if client.input_closed:
            self._on_roots(client, False, b"")
        elif client not in self._asked:
            id = table.ask_client(client, "roots/list", b"", partial(self._on_roots, client))
            self._asked[client] = id
            table.timers.at(table.now + _ROOTS_TIMEOUT, partial(self._on_silence, client, id))

    def _on_roots(self, client: ClientState, ok: bool, body: Json) -> None:
        self.forget(client)
        roots = member(body, "roots")
        is_list = ok and jsonrpc.first_byte(roots) == b"["
        client.set_roots(build({"roots": jsonrpc.canonical(roots)}) if is_list else NO_ROOTS)
        self._table.notify(events.PlaceNeeded(client))

    def is_own_question(self, client: ClientState, id: bytes) -> bool:
        return self._asked.get(client) == id

    def _on_silence(self, client: ClientState, id: bytes) -> None:
        if self.is_own_question(client, id):
            cause = f"client {client.name} did not answer roots/list, so it has no roots"
            self._table.note(cause)
            self._on_roots(client, False, b"")

    # Moving to another router

    def on_moved_out(self, event: events.ClientMovedOut) -> None:
        """The client takes its held calls and its subscriptions along."""
        table, client = self._table, event.client
        self.forget(client)
        table.remove_client(client)
        client.on_moved()
        self._suspended.drop(client)
        self._dispatcher.sync()
