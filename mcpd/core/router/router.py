"""The one way between any number of clients and one server.

The router does no I/O and reads no clock. Its caller passes each event to `handle` with the time,
and then gets what is due from `take_output`: lines to write, notices, and when to send a `Tick`.

A request travels like this. `ClientReader` checks the client's line, makes a `Call` of it and
enters it in the `CallTable`. `Dispatcher` lets the call wait until a session exists and the call
has its turn. The `Session` of the server's era answers it, or sends it on under an id of mcpd's
own. `ServerReader` finds the call by that id when the reply comes. Every answer leaves through the
table, under the client's own id, and only once. The table also has the one heap of timers.

Clients and waiting calls outlive the server's process. A session does not, so nothing that is
left of one run can reach the next.
"""

from mcpd.core import requests
from mcpd.core.client_port import Handlers
from mcpd.core.client_reader import ClientReader
from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.router.catalog import Catalog
from mcpd.core.router.client_handler import ClientHandler
from mcpd.core.router.dispatcher import Dispatcher
from mcpd.core.router.probe import Probe
from mcpd.core.router.server_reader import ServerReader
from mcpd.core.router.unplaced_clients import UnplacedClients
from mcpd.core.session.base import Session
from mcpd.core.session.legacy.session import LegacySession
from mcpd.core.session.legacy.suspended_calls import SuspendedCalls
from mcpd.core.session.modern.session import ModernSession
from mcpd.core.session.record import SessionRecord, UpstreamAdopted
from mcpd.core.session.snapshot import Handshake, Snapshot
from mcpd.core.state import QUESTION_TIMEOUT, Call, CallState, ClientState, History, Policy
from mcpd.wire.errors import own_error
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTS

_AFTERMATH = 0.5  # What follows a cancellation or a request of mcpd's own takes at most this long.


class Router:
    def __init__(self, policy: Policy, history: History, cached: Snapshot | None = None) -> None:
        self._table = table = CallTable(policy, history, self._on_timeout)
        self.catalog = Catalog(table, cached)
        self._suspended = suspended = SuspendedCalls(table)
        self._dispatcher = dispatcher = Dispatcher(table, self.catalog, suspended)
        self._unplaced = unplaced = UnplacedClients(table, dispatcher, suspended)
        self._clients = ClientHandler(table, dispatcher, unplaced, suspended)
        self._reader = ClientReader(table, self._clients)
        self._server = ServerReader(table, dispatcher, self.catalog)
        handlers: Handlers = {
            events.ClientJoined: self._on_joined,
            events.ClientRestored: self._on_restored,
            events.ClientLines: self._reader.on_lines,
            events.ClientInputClosed: self._clients.on_input_closed,
            events.ClientLeft: self._clients.on_left,
            events.ListensEnded: self._clients.on_listens_ended,
            events.ClientHeld: unplaced.on_held,
            events.ClientPlaced: unplaced.on_placed,
            events.ClientMovedOut: unplaced.on_moved_out,
            events.RootsWanted: unplaced.on_roots_wanted,
            events.UpstreamOpened: self._on_opened,
            UpstreamAdopted: self._on_adopted,
            events.UpstreamLines: self._server.on_lines,
            events.UpstreamRequestFailed: self._server.on_request_failed,
            events.UpstreamCongested: dispatcher.on_congested,
            events.CallsHeld: dispatcher.on_calls_held,
            events.UpstreamRenewed: self._on_renewed,
            events.UpstreamClosed: self._on_closed,
            events.UpstreamUnavailable: dispatcher.on_unavailable,
            events.AvailabilityChanged: dispatcher.on_availability,
            events.PolicyChanged: self._on_policy,
            events.ListWanted: self.catalog.on_list_wanted,
            events.CatalogOutdated: self.catalog.on_outdated,
            events.Tick: self._on_tick,
        }
        table.serve(handlers)
        self.handle = table.handle

    def take_output(self) -> events.Output:
        dispatcher = self._dispatcher
        if not dispatcher.waiting:
            return self._table.take_output()
        dispatcher.advance()
        output = self._table.take_output()
        output.needs_server = not dispatcher.session
        return output

    # What may be asked between events

    @property
    def handshake(self) -> Handshake | None:
        """The running server's, once it is ready."""
        session = self._dispatcher.session
        return session.handshake if session else None

    @property
    def policy(self) -> Policy:
        return self._table.policy

    @property
    def fatal_greeting(self) -> str:
        """The era whose greeting may be the cause if the process exits now, or else empty."""
        handshaker = self._server.handshaker
        return handshaker.fatal_greeting if handshaker else ""

    @property
    def has_served(self) -> bool:
        """Whether the present run has answered a client."""
        return self._server.has_served

    @property
    def is_busy(self) -> bool:
        """Whether any client waits for the server, is being asked by it, or follows a task."""
        if self._dispatcher.waiting:
            return True
        table = self._table
        # A server may give up on a question without saying so, and its client may never answer.
        too_old = table.now - (table.policy.timeout or QUESTION_TIMEOUT)
        for client in table.clients:
            if client.awaits_reply or client.parked or client.follows_task(table.now):
                return True
            if client.questions and client.last_asked_at > too_old:
                return True
        return False

    @property
    def holds_calls(self) -> bool:
        """Whether a call waits because of `CallsHeld`."""
        return any(map(self._dispatcher.is_held, self._dispatcher.waiting))

    @property
    def first_waiting(self) -> ClientState | None:
        """The client whose request has waited longest for a process."""
        return next((call.client for call in self._dispatcher.waiting), None)

    @property
    def last_used(self) -> float:
        return self._table.last_used

    @property
    def awaits_retry(self) -> bool:
        """Whether a modern client has yet to come back with its answers."""
        return self._suspended.awaits_retry

    def is_settling(self, now: float) -> bool:
        """Whether mcpd has just begun something of its own with the server, which no record has."""
        table, session = self._table, self._dispatcher.session
        if not session:
            return False
        begun = [call.started for call in table.sent.values() if call.client is table.own]
        latest = max([session.last_abandoned_at, *begun])
        return now < max(latest + _AFTERMATH, table.hold_until)

    def can_carry(self, call: Call, keeps_streams: bool) -> bool:
        session = self._dispatcher.session
        return session is not None and session.can_carry(call, keeps_streams)

    def record(self, keeps_streams: bool = True) -> SessionRecord | None:
        """The session, if there is one. Over HTTP, the next router cannot keep its streams."""
        table, session = self._table, self._dispatcher.session
        if not session:
            return None
        record = SessionRecord(
            handshake=session.handshake,
            last_upstream_id=table.last_upstream_id,
            last_used=table.last_used,
            probe_method=table.probe_method,
            wrapped_tools=set(table.wrapped_tools),
            lists={method: known for method in LISTS if (known := self.catalog.fresh(method))},
        )
        session.save(record)
        if not keeps_streams:
            record.own_listens, record.clients_listens = {}, {}
        return record

    # Clients

    def _on_joined(self, event: events.ClientJoined) -> None:
        table, client = self._table, event.client
        table.add_client(client)
        if client.served:  # The client comes from another router.
            self._catch_up(client)
        for call in client.held:
            table.set_deadline(call, call.deadline)

    def _on_restored(self, event: events.ClientRestored) -> None:
        for call in self._reader.restored_calls(event.client, event.lines):
            requests.restore(call, self._table.subscriptions)
        if event.client.is_held:
            self._table.notify(events.PlaceNeeded(event.client))
        self._catch_up(event.client)

    def _catch_up(self, client: ClientState) -> None:
        if session := self._dispatcher.session:
            session.catch_up()
        self._announce_lists([client])

    def _announce_lists(self, clients: list[ClientState]) -> None:
        """Tells clients that knew another process that the lists may have changed."""
        if handshake := self.handshake:
            self._table.announce(clients, handshake.capabilities)

    # The server

    def _on_opened(self, event: events.UpstreamOpened) -> None:
        self._table.forget_process()
        self._server.greet(self._on_handshake)

    def _on_adopted(self, event: UpstreamAdopted) -> None:
        table, record = self._table, event.record
        table.adopt_process(record)
        self._on_handshake(record.handshake, record)

    def _on_handshake(self, handshake: Handshake, record: SessionRecord | None = None) -> None:
        table = self._table
        table.subscriptions.on_session_started()
        session: Session
        if handshake.modern:
            session = ModernSession(table, handshake)
        else:
            session = LegacySession(table, handshake, self.catalog, self._suspended)
        self._dispatcher.on_ready(session)
        self._server.on_ready()
        Probe(session, self._server)  # A probe keeps itself going until the run's timers end.
        table.on_ready(record)
        if record:
            session.load(record)
        else:
            session.begin()
        table.notify(events.Ready(handshake.version))
        served_before = [client for client in table.clients if client.served and not record]
        session.catch_up()
        self.catalog.on_ready(session, record.lists if record else None)
        self._dispatcher.admit_waiting_again()
        self._announce_lists(served_before)

    def _on_renewed(self, event: events.UpstreamRenewed) -> None:
        if isinstance(session := self._dispatcher.session, LegacySession):
            session.on_renewed(Handshake(event.version, False, event.result))
            self.catalog.on_ready(session)
            self._announce_lists([client for client in self._table.clients if client.served])

    def _on_closed(self, event: events.UpstreamClosed) -> None:
        """What was sent may have run, so it fails. What still waits goes to the next process."""
        table, dispatcher = self._table, self._dispatcher
        if dispatcher.session and event.crashed:
            dispatcher.session.on_crash()
        self._suspended.on_exit(event.reason, event.message)
        for part in (dispatcher, self._server, self.catalog):
            part.on_exit()
        for client in table.clients:
            for id in list(client.questions):
                if not self._unplaced.is_own_question(client, id):
                    table.withdraw(client, id, event.message)
            client.forget_tasks()
            for call in [*client.calls, *client.parked]:
                if call not in dispatcher.waiting and call not in client.held:
                    table.answer_own_error(call, event.reason, event.message)
            for listen in list(client.listens):
                if not listen.acknowledged:
                    table.subscriptions.remove_listen(listen)
                    table.answer_own_error(listen.call, event.reason, event.message)
        table.forget_process()

    def _on_policy(self, event: events.PolicyChanged) -> None:
        earlier = self._table.policy
        self._table.set_policy(event.policy)
        if isinstance(session := self._dispatcher.session, LegacySession):
            session.roots.on_policy(earlier)
        if event.policy.accepted_tools != earlier.accepted_tools:
            self.catalog.screen_tools()

    # Time

    def _on_tick(self, event: events.Tick) -> None:
        self._table.timers.run(self._table.now)

    def _on_timeout(self, call: Call) -> None:
        table, policy = self._table, self._table.policy
        cause = (
            f"{policy.name} gave no answer within its timeout of {policy.timeout:g}s; "
            f"to wait longer, run: mcpd set {policy.name} timeout=DURATION"
        )
        error = encode(own_error("timeout", cause))
        if call.state is CallState.PARKED:
            self._suspended.on_timeout(call)
        if call.state is not CallState.CANCELLED:
            table.answer(call, False, error, is_done=False)
            self._dispatcher.cancel(call, "timed out")
        elif session := self._dispatcher.session:
            session.on_reply(call, False, error)  # The call has lingered long enough.
