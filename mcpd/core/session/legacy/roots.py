"""Answers a legacy server's `roots/list`, from the config or with the roots of its clients.

A server may keep what it is told, so one process gets the roots of one kind of client. Until those
are chosen, which the policy says, its question waits. A server that does nothing else meanwhile
gets an error instead, if no client is about to tell its roots.
"""

from functools import partial

from mcpd.core.client_port import ignore
from mcpd.core.router import events
from mcpd.core.router.call_table import CallTable
from mcpd.core.session import handshake_mismatch
from mcpd.core.session.record import SessionRecord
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
    def __init__(self, table: CallTable) -> None:
        self._table = table
        self._waiting: list[bytes] = []
        self.has_asked = False
        self._settlings = 0
        self._is_watching = False  # A timer will look whether the question blocks the server.

    def on_ready(self) -> None:
        """Many servers ask at once, and a call that overtook the answer would miss the roots."""
        policy = self._table.policy
        if policy.follows_roots and (policy.roots or policy.awaits_roots):
            self._settle(0)

    def save(self, record: SessionRecord) -> None:
        record.has_asked_for_roots, record.roots_questions = self.has_asked, list(self._waiting)

    def load(self, record: SessionRecord) -> None:
        self.has_asked, self._waiting = record.has_asked_for_roots, list(record.roots_questions)

    def on_question(self, id: bytes) -> None:
        table = self._table
        is_first, self.has_asked = not self.has_asked, True
        if table.policy.awaits_roots and len(self._waiting) < _MAX_WAITING:
            self._waiting.append(id)
            table.notify(events.RootsAsked())
            if not self._is_watching:
                table.restart_clock(table.ask_server("ping", b"", ignore, captured=False))
                self._is_watching = True
                table.after(_BLOCKED_TIMEOUT, self._look)
        else:
            self._answer(id, is_news=is_first)

    def _look(self) -> None:
        table = self._table
        is_blocked = self._waiting and table.sent
        if is_blocked and any(each.questions or each.parked for each in table.clients):
            table.after(_BLOCKED_TIMEOUT, self._look)
            return
        self._is_watching = False
        if is_blocked:
            self._refuse_waiting()

    def _refuse_waiting(self) -> None:
        error = jsonrpc.error(INTERNAL_ERROR, "no client has told its roots yet")
        while self._waiting:
            self._table.answer_server(self._waiting.pop(0), False, error, own=True)
        self._table.notify(events.RootsRefused())

    def on_withdrawn(self, id: bytes) -> None:
        if id in self._waiting:
            self._waiting.remove(id)
            self._table.notify(events.RootsRefused())

    def on_policy(self, earlier: Policy) -> None:
        table, policy = self._table, self._table.policy
        if self._waiting and not policy.awaits_roots:
            waiting, self._waiting = self._waiting, []
            for id in waiting:
                self._answer(id, is_news=True)
        elif self.has_asked and policy.follows_roots and policy.roots != earlier.roots:
            self.has_asked = False
            table.tell_server(jsonrpc.notification("notifications/roots/list_changed"))
            self._settle(0)

    def _answer(self, id: bytes, is_news: bool) -> None:
        table, policy = self._table, self._table.policy
        if policy.roots:
            table.answer_server(id, True, policy.roots, own=True)
            if is_news and policy.follows_roots:
                self._settle(_TIME_TO_APPLY)
            return
        if not policy.follows_roots and policy.is_for_everybody:
            cause = f"mcpd cannot answer roots/list{handshake_mismatch.cure(policy)}"
        elif policy.follows_roots and any(client.declares("roots") for client in table.clients):
            cause = "the roots of several clients were meant at once; try again"
        else:
            cause = "Method not found"
        table.answer_server(id, False, jsonrpc.error(METHOD_NOT_FOUND, cause), own=True)

    def _settle(self, pause: float) -> None:
        """New calls wait until the server has read all that was sent, and then for `pause`."""
        table = self._table
        self._settlings += 1
        table.hold_calls(_SETTLE_TIMEOUT)
        on_pong = partial(self._on_settled, self._settlings, pause)
        table.restart_clock(table.ask_server("ping", b"", on_pong, captured=False))

    def _on_settled(self, settling: int, pause: float, ok: bool, body: Json) -> None:
        if settling == self._settlings:
            self._table.hold_calls(pause)
