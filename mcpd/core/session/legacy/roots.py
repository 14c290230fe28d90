"""Answers a legacy server's `roots/list`, from the config or with the roots of its clients.

A server may keep what it is told, so one process gets the roots of one kind of client. Until those
are chosen, which the policy says, its question waits. A server that does nothing else meanwhile
gets an error instead, if no client is about to tell its roots.
"""

from math import inf

from mcpd.core.router import events
from mcpd.core.router.call_table import Exchange, ignore
from mcpd.core.session import handshake_mismatch
from mcpd.core.state import Policy
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND
from mcpd.wire.jsonrpc import Json

_MAX_WAITING = 100
_SETTLE_TIMEOUT = 2.0
_BLOCKED_TIMEOUT = 1.0
# A server takes in its roots beside its other work, and says nothing when it is done.
_TIME_TO_APPLY = 0.25


class Roots:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._waiting: list[bytes] = []
        self._has_asked = False
        self._settlings = 0
        self._look_at = inf  # It is when to look whether the waiting question blocks the server.

    def on_ready(self) -> None:
        """Many servers ask at once, and a call that overtook the answer would miss the roots."""
        policy = self._exchange.policy
        if policy.follows_roots and (policy.roots or policy.awaits_roots):
            self._settle(0)

    def on_question(self, id: bytes) -> None:
        exchange = self._exchange
        is_first, self._has_asked = not self._has_asked, True
        if exchange.policy.awaits_roots and len(self._waiting) < _MAX_WAITING:
            self._waiting.append(id)
            exchange.notify(events.RootsAsked())
            if self._look_at == inf:
                exchange.restart_clock(exchange.ask_server("ping", b"", ignore, captured=False))
                self._look_at = exchange.now + _BLOCKED_TIMEOUT
                exchange.wake_at(self._look_at)
        else:
            self._answer(id, is_news=is_first)

    def tick(self) -> None:
        exchange = self._exchange
        if self._look_at <= exchange.now:
            self._look_at = inf
            is_blocked = self._waiting and exchange.sent
            if is_blocked and any(each.questions or each.parked for each in exchange.clients):
                self._look_at = exchange.now + _BLOCKED_TIMEOUT
            elif is_blocked:
                self._refuse_waiting()
        exchange.wake_at(self._look_at)

    def _refuse_waiting(self) -> None:
        error = jsonrpc.error(INTERNAL_ERROR, "no client has told its roots yet")
        while self._waiting:
            self._exchange.answer_server(self._waiting.pop(0), False, error, own=True)
        self._exchange.notify(events.RootsRefused())

    def on_withdrawn(self, id: bytes) -> None:
        if id in self._waiting:
            self._waiting.remove(id)
            self._exchange.notify(events.RootsRefused())

    def on_policy(self, earlier: Policy) -> None:
        exchange, policy = self._exchange, self._exchange.policy
        if self._waiting and not policy.awaits_roots:
            waiting, self._waiting = self._waiting, []
            for id in waiting:
                self._answer(id, is_news=True)
        elif self._has_asked and policy.follows_roots and policy.roots != earlier.roots:
            self._has_asked = False
            exchange.tell_server(jsonrpc.notification("notifications/roots/list_changed"))
            self._settle(0)

    def _answer(self, id: bytes, is_news: bool) -> None:
        exchange, policy = self._exchange, self._exchange.policy
        if policy.roots:
            exchange.answer_server(id, True, policy.roots, own=True)
            if is_news and policy.follows_roots:
                self._settle(_TIME_TO_APPLY)
            return
        if not policy.follows_roots and policy.is_for_everybody:
            cause = f"mcpd cannot answer roots/list{handshake_mismatch.cure(policy)}"
        elif policy.follows_roots and any(client.declares("roots") for client in exchange.clients):
            cause = "the roots of several clients were meant at once; try again"
        else:
            cause = "Method not found"
        exchange.answer_server(id, False, jsonrpc.error(METHOD_NOT_FOUND, cause), own=True)

    def _settle(self, pause: float) -> None:
        """New calls wait until the server has read all that was sent, and then for `pause`."""
        exchange = self._exchange
        self._settlings = settling = self._settlings + 1

        def hold_for(seconds: float) -> None:
            exchange.hold_until = exchange.now + seconds
            exchange.wake_at(exchange.hold_until)

        def on_answer(ok: bool, body: Json) -> None:
            if settling == self._settlings:
                hold_for(pause)

        hold_for(_SETTLE_TIMEOUT)
        exchange.restart_clock(exchange.ask_server("ping", b"", on_answer, captured=False))
