"""Decides when a call goes to the session: at once, after a wait in the queue, or never.

A call goes at once if there is a session, nothing waits before it, and it has its turn. Without a
session, the catalog answers what it can. Any other call waits in one queue for all clients, which
outlives the server's process. The calls of a client whose process is not settled wait with that
client instead, so that they can go along to another router.

What must stay true:

- One client's calls reach the server in their order. Only a retry, a request about a task, or a
  call of a client that is being asked may overtake them, since the others may be waiting for it.
- A call that has been sent may have run, so it waits again only if its server has refused it.
"""

from collections import OrderedDict
from contextlib import suppress
from math import inf

from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.router.catalog import Catalog
from mcpd.core.session.base import Session
from mcpd.core.session.legacy.suspended_calls import SuspendedCalls
from mcpd.core.state import NOTIFICATION, Call, CallState, ClientState
from mcpd.wire import jsonrpc, parse
from mcpd.wire.protocol import LISTEN, LISTS

_MAX_QUEUED = 128 << 20  # The bytes that may wait, for all clients together.
# Waiting calls are sent in bursts of this size, so that other servers get their turn in between.
_MAX_BURST = 1 << 20

# A harmless method causes no question, so `serialize` lets it by.
_HARMLESS = frozenset({"initialize", "server/discover", "ping", "logging/setLevel", LISTEN})
# A stateless method leaves nothing in a server that its client would miss in another process.
_STATELESS = _HARMLESS.union(LISTS)


def _continues_work(call: Call) -> bool:
    """Whether something that the server has begun may need this call in order to end."""
    # A client that is being asked may need another call before it can answer.
    if call.client.questions or call.method.startswith("tasks/"):
        return True
    return "requestState" in call.fields or "inputResponses" in call.fields


class Dispatcher:
    def __init__(self, table: CallTable, catalog: Catalog, suspended: SuspendedCalls) -> None:
        self._table = table
        self._catalog = catalog
        self._suspended = suspended
        self.session: Session | None = None
        self.waiting = OrderedDict[Call, int]()  # Each call has the bytes that it takes.
        self._is_congested = False
        self._held_since = inf
        self._queued = 0
        self._availability = events.AvailabilityChanged(None, is_asleep=False)

    def on_ready(self, session: Session) -> None:
        self.session = session

    def on_exit(self) -> None:
        self.session, self._is_congested = None, False

    def sync(self) -> None:
        """Clients' subscriptions have changed."""
        if self.session:
            self.session.sync()

    def on_congested(self, event: events.UpstreamCongested) -> None:
        self._is_congested = event.is_congested

    def on_calls_held(self, event: events.CallsHeld) -> None:
        self._held_since = event.since

    def is_held(self, call: Call) -> bool:
        if call.started < self._held_since:
            return False
        return call.method not in _HARMLESS and not _continues_work(call)

    def on_availability(self, event: events.AvailabilityChanged) -> None:
        self._availability = event

    def on_unavailable(self, event: events.UpstreamUnavailable) -> None:
        for call in self._take_waiting():
            self._table.answer_own_error(call, event.reason, event.message)
        for client in self._table.clients:
            if client.held:
                self._table.notify(events.PlaceNeeded(client))

    def admit(self, call: Call) -> None:
        if self.session and (not self.waiting or self._may_overtake(call)) and self._has_turn(call):
            self._dispatch(self.session, call)
            return
        table = self._table
        if self._suspended.awaits(call):
            self._suspended.resume(call)  # A retry starts nothing, so it needs no turn or process.
        elif refusal := self._availability.refusal_reason:
            table.answer_own_error(call, "server_unavailable", refusal)
        elif self._may_use_catalog(call) and self._serve_from_catalog(call):
            _note_served(call, leaves_state=False)
        elif self._queued > _MAX_QUEUED:
            message = f"too many requests are waiting for {table.policy.name}; try again later"
            table.answer_own_error(call, "overloaded", message)
        else:
            self._enqueue(call)

    def admit_waiting_again(self) -> None:
        """With a new session, a call that may overtake the others can go at once."""
        sent = 0
        for call in self._take_waiting():
            sent += call.size
            if sent <= _MAX_BURST:
                self.admit(call)
            else:
                self._enqueue(call)

    def hold_waiting(self, client: ClientState) -> None:
        for call in list(client.calls):
            if call in self.waiting:
                self._dequeue(call)
                self._table.hold(call)

    def advance(self) -> None:
        """Sends the waiting calls whose turn has come."""
        sent = 0
        while self.session and self.waiting:
            call = next(iter(self.waiting))
            if not self._has_turn(call):
                return
            if sent > _MAX_BURST:
                self._table.timers.wake_at(self._table.now)
                return
            sent += self.waiting[call]
            self._dequeue(call)
            self._dispatch(self.session, call)

    def cancel(self, call: Call, reason: str) -> None:
        """The client no longer waits for this call. The server may still be running it."""
        table = self._table
        if call.state is CallState.CANCELLED:
            return
        table.abandon(call)
        if self.session and call.upstream_id:
            if call.is_counted:
                self.session.on_abandoned(call)
            self.session.cancel(call, reason)
        else:
            self._dequeue(call)
            table.unhold(call)
            table.release(call)

    def _may_use_catalog(self, call: Call) -> bool:
        if self.session or not self._table.policy.keep_lists or call.client.queued:
            return False
        if self._availability.is_starting:
            # A ping asks whether the process is there, and a notification is meant for it.
            return call.method != "ping" and call.state is not NOTIFICATION
        return self._availability.is_asleep and not self.waiting

    def _serve_from_catalog(self, call: Call) -> bool:
        if call.state is NOTIFICATION:
            return True  # A notification is not worth a start.
        with suppress(RecursionError):  # The session will report that.
            return self._catalog.serve_asleep(call)
        return False

    def _may_overtake(self, call: Call) -> bool:
        return _continues_work(call) or (call.method in _HARMLESS and not call.client.queued)

    def _has_turn(self, call: Call) -> bool:
        table = self._table
        if self._is_congested or (call.started >= self._held_since and self.is_held(call)):
            return False
        # A client cannot tell its roots before its handshake has been answered.
        if table.now < table.hold_until and call.method not in _HARMLESS:
            return False
        if table.policy.pin and not self._catalog.can_judge(call):
            return False
        if not table.policy.serialize or call.method in _HARMLESS or call.state is NOTIFICATION:
            return True
        return not table.callers or call.client in table.callers

    def _dispatch(self, session: Session, call: Call) -> None:
        if call.state is NOTIFICATION:
            self._table.pass_on(jsonrpc.notification(call.method, call.params))
            return
        if self._table.policy.pin and (refusal := self._catalog.refusal_of(call)):
            self._table.answer(call, False, refusal)
            return
        client = call.client
        if not client.has_called or not (call.modern or client.legacy):
            _note_served(call, leaves_state=call.method not in _STATELESS)
        try:
            session.handle(call)
        except RecursionError:
            self._table.answer(call, False, parse.too_deep("request"))
        except MemoryError:
            self._table.answer(call, False, parse.no_memory("request", len(call.params)))

    def _enqueue(self, call: Call) -> None:
        self.waiting[call] = size = call.size
        self._queued += size
        self._table.count_queued(call.client, size)

    def _dequeue(self, call: Call) -> None:
        size = self.waiting.pop(call, 0)
        self._queued -= size
        self._table.count_queued(call.client, -size)

    def _take_waiting(self) -> list[Call]:
        calls = list(self.waiting)
        for call in calls:
            self._dequeue(call)
        return calls


def _note_served(call: Call, leaves_state: bool) -> None:
    call.client.on_served(leaves_state)
    if not call.modern:
        call.client.on_legacy_request()
