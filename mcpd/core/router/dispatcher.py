"""Decides when a call goes to the session: at once, after a wait in the queue, or never."""

from collections import OrderedDict
from contextlib import suppress

from mcpd.core.router import events
from mcpd.core.router.call_table import Exchange
from mcpd.core.router.catalog import Catalog
from mcpd.core.session.base import Session
from mcpd.core.session.legacy.suspended_calls import Parking
from mcpd.core.state import NOTIFICATION, Call, CallState, ClientState
from mcpd.wire import jsonrpc, parse
from mcpd.wire.protocol import LISTEN, LISTS

_MAX_QUEUED = 128 << 20  # So many bytes may wait, for all clients together.
# So many waiting bytes are sent in one go, so that other servers get their turn in between.
_MAX_BURST = 1 << 20
_CALL_OVERHEAD = 1000  # It is about what Python spends on a call besides its params.

# These cause no question, so `serialize` lets them by.
_HARMLESS = frozenset({"initialize", "server/discover", "ping", "logging/setLevel", LISTEN})
# These leave nothing in a server that their client would miss in another process.
_STATELESS = _HARMLESS.union(LISTS)


class Dispatcher:
    def __init__(self, exchange: Exchange, catalog: Catalog, parking: Parking) -> None:
        self._exchange = exchange
        self._catalog = catalog
        self._parking = parking
        self.session: Session | None = None
        self.waiting: OrderedDict[Call, int] = OrderedDict()  # Each has the bytes that it takes.
        self.is_congested = False
        self._queued = 0
        self._is_asleep = self._is_starting = False
        self._refusal_reason: str | None = None

    def on_congested(self, event: events.UpstreamCongested) -> None:
        self.is_congested = event.is_congested

    def on_availability(self, event: events.AvailabilityChanged) -> None:
        self._refusal_reason, self._is_asleep = event.refusal_reason, event.is_asleep
        self._is_starting = event.is_starting

    def on_unavailable(self, event: events.UpstreamUnavailable) -> None:
        for call in self._take_waiting():
            self._exchange.answer_own_error(call, event.reason, event.message)
        for client in self._exchange.clients:
            if client.held:
                self._exchange.notify(events.PlaceNeeded(client))

    def admit(self, call: Call) -> None:
        if self.session and (not self.waiting or self._may_overtake(call)) and self._has_turn(call):
            self._dispatch(self.session, call)
            return
        exchange, client = self._exchange, call.client
        if self._parking.awaits(call):
            self._parking.resume(call)  # It starts nothing new, so it needs no turn and no process.
        elif self._refusal_reason:
            exchange.answer_own_error(call, "server_unavailable", self._refusal_reason)
        elif self._may_use_catalog(call) and self._serve_from_catalog(call):
            client.served = True
            client.legacy = client.legacy or not call.modern
        elif self._queued > _MAX_QUEUED:
            message = f"too many requests are waiting for {exchange.policy.name}"
            exchange.answer_own_error(call, "overloaded", message)
        else:
            self._enqueue(call)

    def admit_waiting_again(self) -> None:
        """With a new session, a call that may overtake the others can go at once."""
        sent = 0
        for call in self._take_waiting():
            sent += len(call.params) + _CALL_OVERHEAD
            if sent <= _MAX_BURST:
                self.admit(call)
            else:
                self._enqueue(call)

    def hold(self, call: Call) -> None:
        call.client.held[call] = size = len(call.params) + _CALL_OVERHEAD
        call.client.queued += size

    def hold_waiting(self, client: ClientState) -> None:
        for call in list(client.calls):
            if call in self.waiting:
                self._dequeue(call)
                self.hold(call)

    def take_held(self, client: ClientState) -> list[Call]:
        held, client.held = client.held, {}
        client.queued -= sum(held.values())
        return list(held)

    def advance(self) -> None:
        """Sends the waiting calls whose turn has come."""
        sent = 0
        while self.session and self.waiting:
            call = next(iter(self.waiting))
            if not self._has_turn(call):
                return
            if sent > _MAX_BURST:
                self._exchange.wake_at(self._exchange.now)
                return
            sent += self.waiting[call]
            self._dequeue(call)
            self._dispatch(self.session, call)

    def cancel(self, call: Call, reason: str) -> None:
        """The client no longer waits for this call. The server may still be running it."""
        exchange, client = self._exchange, call.client
        if call.state is CallState.CANCELLED:
            return
        exchange.abandon(call)
        if self.session and call.upstream_id:
            if call.is_counted:
                self.session.on_abandoned(call)
            self.session.cancel(call, reason)
        else:
            self._dequeue(call)
            client.queued -= client.held.pop(call, 0)
            exchange.release(call)

    def _may_use_catalog(self, call: Call) -> bool:
        if self.session or not self._exchange.policy.keep_lists or call.client.queued:
            return False
        if self._is_starting:
            # A ping asks whether the process is there, and a notification is meant for it.
            return call.method != "ping" and call.state is not NOTIFICATION
        return self._is_asleep and not self.waiting

    def _serve_from_catalog(self, call: Call) -> bool:
        if call.state is NOTIFICATION:
            return True  # It is not worth a start.
        with suppress(RecursionError):  # The session will report that.
            return self._catalog.serve_asleep(call)
        return False

    def _may_overtake(self, call: Call) -> bool:
        # A client that is being asked may need another call before it can answer.
        if call.client.questions or "requestState" in call.fields:
            return True
        return call.method in _HARMLESS and not call.client.queued

    def _has_turn(self, call: Call) -> bool:
        exchange = self._exchange
        if self.is_congested:
            return False
        # A client cannot tell its roots before its handshake has been answered.
        if exchange.now < exchange.hold_until and call.method not in _HARMLESS:
            return False
        if not exchange.policy.serialize or call.method in _HARMLESS or call.state is NOTIFICATION:
            return True
        return not exchange.callers or call.client in exchange.callers

    def _dispatch(self, session: Session, call: Call) -> None:
        if call.state is NOTIFICATION:
            self._exchange.output.to_server.append(jsonrpc.notification(call.method, call.params))
            return
        client = call.client
        client.served = True
        if not call.modern:
            client.legacy = True
        if not client.has_called and call.method not in _STATELESS:
            client.has_called = True
        try:
            session.handle(call)
        except RecursionError:
            self._exchange.answer(call, False, parse.too_deep("request"))
        except MemoryError:
            self._exchange.answer(call, False, parse.no_memory("request", len(call.params)))

    def _enqueue(self, call: Call) -> None:
        self.waiting[call] = size = len(call.params) + _CALL_OVERHEAD
        self._queued += size
        call.client.queued += size

    def _dequeue(self, call: Call) -> None:
        size = self.waiting.pop(call, 0)
        self._queued -= size
        call.client.queued -= size

    def _take_waiting(self) -> list[Call]:
        calls = list(self.waiting)
        for call in calls:
            self._dequeue(call)
        return calls
