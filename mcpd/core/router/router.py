"""The one way between any number of clients and one server.

The router does no I/O and reads no clock. Its caller passes each event to `handle` with the time,
and then gets what is due from `take_output`: lines to write, notices, and when to send a `Tick`.

A request travels like this. `ClientReader` checks the client's line and makes a `Call` of it.
`Dispatcher` lets the call wait until a session exists and the call has its turn. The `Session` of
the server's era answers it, or sends it on under an id of mcpd's own. `ServerReader` finds the call
by that id when the reply comes. `Exchange` keeps the books for all of them: every answer leaves
through it, under the client's own id, and only once.

Clients and waiting calls outlive the server's process. A session does not, so nothing that is
left of one run can reach the next.
"""

from collections.abc import Callable
from typing import Any

from mcpd.core import requests
from mcpd.core.client_reader import ClientReader
from mcpd.core.router import events
from mcpd.core.router.call_table import Exchange
from mcpd.core.router.catalog import Catalog
from mcpd.core.router.client_handler import ClientHandler
from mcpd.core.router.dispatcher import Dispatcher
from mcpd.core.router.probe import Probe
from mcpd.core.router.server_reader import ServerReader
from mcpd.core.router.unplaced_clients import Holding
from mcpd.core.session.base import Session
from mcpd.core.session.handshake import Handshaker
from mcpd.core.session.legacy.session import LegacySession
from mcpd.core.session.legacy.suspended_calls import Parking
from mcpd.core.session.modern.session import ModernSession
from mcpd.core.session.record import SessionRecord, UpstreamAdopted
from mcpd.core.snapshot import Handshake, Snapshot
from mcpd.core.state import QUESTION_TIMEOUT, Call, CallState, ClientState, History, Policy
from mcpd.wire.errors import own_error
from mcpd.wire.jsontext import encode
from mcpd.wire.protocol import LISTS


class Router:
    def __init__(self, policy: Policy, history: History, cached: Snapshot | None = None) -> None:
        self._exchange = exchange = Exchange(policy, history, self._on_timeout)
        self.catalog = Catalog(exchange, cached)
        self._parking = parking = Parking(exchange)
        self._dispatcher = dispatcher = Dispatcher(exchange, self.catalog, parking)
        self._holding = holding = Holding(exchange, dispatcher, parking)
        self._clients = ClientHandler(exchange, dispatcher, holding, parking)
        self._reader = ClientReader(exchange, self._clients)
        self._server = ServerReader(exchange, dispatcher, self.catalog)
        self._handlers: dict[type[events.Event], Callable[[Any], None]] = {
            events.ClientJoined: self._on_joined,
            events.ClientRestored: self._on_restored,
            events.ClientLines: self._reader.on_lines,
            events.ClientInputClosed: self._clients.on_input_closed,
            events.ClientLeft: self._clients.on_left,
            events.ListensEnded: self._clients.on_listens_ended,
            events.ClientHeld: holding.on_held,
            events.ClientPlaced: holding.on_placed,
            events.ClientMovedOut: holding.on_moved_out,
            events.RootsWanted: holding.on_roots_wanted,
            events.UpstreamOpened: self._on_opened,
            UpstreamAdopted: self._on_adopted,
            events.UpstreamLines: self._server.on_lines,
            events.UpstreamRequestFailed: self._server.on_request_failed,
            events.UpstreamCongested: dispatcher.on_congested,
            events.UpstreamRenewed: self._on_renewed,
            events.UpstreamClosed: self._on_closed,
            events.UpstreamUnavailable: dispatcher.on_unavailable,
            events.AvailabilityChanged: dispatcher.on_availability,
            events.PolicyChanged: self._on_policy,
            events.ListWanted: self._on_list_wanted,
            events.CatalogOutdated: self._on_catalog_outdated,
            events.Tick: self._on_tick,
        }

    def handle(self, event: events.Event, now: float, wall_time: float) -> None:
        """`now` is on a monotonic clock. `wall_time` only stamps the capture."""
        exchange = self._exchange
        exchange.now = now
        exchange.capture.time = wall_time
        self._handlers[type(event)](event)
        if self._dispatcher.waiting:
            self._dispatcher.advance()

    def take_output(self) -> events.Output:
        exchange = self._exchange
        output = exchange.output
        exchange.output = events.Output([], {}, [], [], [])  # Its defaults would take longer.
        output.to_clients = exchange.take_deliveries()
        output.wake_at = exchange.timers.due
        if self._dispatcher.waiting and not self._dispatcher.session:
            output.needs_server = True
        return output

    # What may be asked between events

    @property
    def handshake(self) -> Handshake | None:
        """The running server's, once it is ready."""
        session = self._dispatcher.session
        return session.handshake if session else None

    @property
    def policy(self) -> Policy:
        return self._exchange.policy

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
        exchange = self._exchange
        # A server may give up on a question without saying so, and its client may never answer.
        too_old = exchange.now - (exchange.policy.timeout or QUESTION_TIMEOUT)
        for client in exchange.clients:
            if client.awaits_reply or client.parked or client.follows_task(exchange.now):
                return True
            if client.questions and client.last_asked_at > too_old:
                return True
        return False

    @property
    def first_waiting(self) -> ClientState | None:
        """The client whose request has waited longest for a process."""
        return next((call.client for call in self._dispatcher.waiting), None)

    @property
    def last_used(self) -> float:
        return self._exchange.last_used

    def record(self) -> SessionRecord | None:
        """The session, if there is one. A record is complete only if the router is not busy."""
        exchange, session = self._exchange, self._dispatcher.session
        if not session:
            return None
        record = SessionRecord(
            handshake=session.handshake,
            last_upstream_id=exchange.last_upstream_id,
            last_used=exchange.last_used,
            probe_method=exchange.probe_method,
            wrapped_tools=set(exchange.wrapped_tools),
            lists={method: known for method in LISTS if (known := self.catalog.fresh(method))},
        )
        session.save(record)
        return record

    # Clients

    def _on_joined(self, event: events.ClientJoined) -> None:
        exchange, client = self._exchange, event.client
        exchange.add_client(client)
        if client.served:  # It comes from another router.
            self._catch_up(client)
        for call in client.held:
            exchange.set_deadline(call, call.deadline)

    def _on_restored(self, event: events.ClientRestored) -> None:
        for call in self._reader.restored_calls(event.client, event.lines):
            requests.restore(call, self._exchange.subscriptions)
        if event.client.is_held:
            self._exchange.notify(events.PlaceNeeded(event.client))
        self._catch_up(event.client)

    def _catch_up(self, client: ClientState) -> None:
        if session := self._dispatcher.session:
            session.catch_up()
        self._announce_lists([client])

    def _announce_lists(self, clients: list[ClientState]) -> None:
        """Tells clients that knew another process that the lists may have changed."""
        if handshake := self.handshake:
            self._exchange.announce(clients, handshake.capabilities)

    # The server

    def _on_opened(self, event: events.UpstreamOpened) -> None:
        self._exchange.forget_process()
        self._dispatcher.is_congested = False
        self._server.handshaker = Handshaker(self._exchange, self._on_handshake)

    def _on_adopted(self, event: UpstreamAdopted) -> None:
        exchange, record = self._exchange, event.record
        exchange.forget_process()
        exchange.last_upstream_id = record.last_upstream_id
        exchange.probe_method = record.probe_method
        exchange.wrapped_tools = set(record.wrapped_tools)
        exchange.last_heard = exchange.now
        self._on_handshake(record.handshake, record)

    def _on_handshake(self, handshake: Handshake, record: SessionRecord | None = None) -> None:
        exchange = self._exchange
        exchange.subscriptions.on_session_started()
        session: Session
        if handshake.modern:
            session = ModernSession(exchange, handshake)
        else:
            session = LegacySession(exchange, handshake, self.catalog, self._parking)
        self._dispatcher.session = session
        self._server.handshaker = None
        Probe(session)  # The probe keeps itself going, on a timer that ends with the run.
        exchange.last_used = exchange.now
        if record:
            exchange.last_used = record.last_used
            session.load(record)
        exchange.notify(events.Ready(handshake.version))
        served_before = [client for client in exchange.clients if client.served]
        session.catch_up()
        self.catalog.on_ready(session, record.lists if record else None)
        self._dispatcher.admit_waiting_again()
        self._announce_lists(served_before)

    def _on_renewed(self, event: events.UpstreamRenewed) -> None:
        if isinstance(session := self._dispatcher.session, LegacySession):
            session.on_renewed(Handshake(event.version, False, event.result))
            self.catalog.on_ready(session)
            self._announce_lists([client for client in self._exchange.clients if client.served])

    def _on_closed(self, event: events.UpstreamClosed) -> None:
        """What was sent may have run, so it fails. What still waits goes to the next process."""
        exchange, dispatcher = self._exchange, self._dispatcher
        if dispatcher.session and event.crashed:
            dispatcher.session.on_crash()
        self._parking.on_exit(event.reason, event.message)
        dispatcher.session = self._server.handshaker = None
        self._server.has_served = False
        self.catalog.on_exit()
        for client in exchange.clients:
            for id in list(client.questions):
                if not self._holding.is_own_question(client, id):
                    exchange.withdraw(client, id, event.message)
            client.tasks.clear()
            for call in [*client.calls, *client.parked]:
                if call not in dispatcher.waiting and call not in client.held:
                    exchange.answer_own_error(call, event.reason, event.message)
            for listen in list(client.listens):
                if not listen.acknowledged:
                    exchange.subscriptions.remove_listen(listen)
                    exchange.answer_own_error(listen.call, event.reason, event.message)
        exchange.forget_process()

    def _on_policy(self, event: events.PolicyChanged) -> None:
        earlier, self._exchange.policy = self._exchange.policy, event.policy
        if isinstance(session := self._dispatcher.session, LegacySession):
            session.roots.on_policy(earlier)

    def _on_list_wanted(self, event: events.ListWanted) -> None:
        if session := self._dispatcher.session:
            self.catalog.fetch(session, event.method)

    def _on_catalog_outdated(self, event: events.CatalogOutdated) -> None:
        if session := self._dispatcher.session:
            self.catalog.on_ready(session)
        else:
            self.catalog.replace(event.cached)

    # Time

    def _on_tick(self, event: events.Tick) -> None:
        self._exchange.timers.run(self._exchange.now)
        self._holding.tick()
        if self._server.handshaker:
            self._server.handshaker.tick()
        if session := self._dispatcher.session:
            session.tick()

    def _on_timeout(self, call: Call) -> None:
        exchange, policy = self._exchange, self._exchange.policy
        cause = f"{policy.name} gave no answer within its timeout of {policy.timeout:g}s"
        error = encode(own_error("timeout", cause))
        if call.state is CallState.PARKED:
            self._parking.on_timeout(call)
        if call.state is not CallState.CANCELLED:
            exchange.answer(call, False, error, is_done=False)
            self._dispatcher.cancel(call, "timed out")
        elif session := self._dispatcher.session:
            session.on_reply(call, False, error)  # The call has lingered long enough.
