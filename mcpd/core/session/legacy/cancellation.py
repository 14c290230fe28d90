"""Tells a legacy server of cancellations without killing it.

Python servers die of a cancellation that meets a call just ending, and older ones of any. So the
server is first pinged; a call that is still open a moment after the answer is really running. A
second ping, after the cancellation, shows whether the server has survived it.
"""

from collections import deque
from math import inf

from mcpd.core.router.call_table import Exchange
from mcpd.core.state import Call
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json

LINGER = 30.0  # A cancelled call counts as in flight for this long.
_GRACE = 0.15  # A call that was just ending has this long for its reply.
_CHECK_DELAY = 0.1  # A death often shows only at the next line that the server reads.
_MAX_HOLD = 1.0

# These are calls to cancel, each with the reason.
_Cancellations = deque[tuple[Call, str]]


class Canceller:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._unpinged: _Cancellations = deque()
        self._pinging_with = ""  # It is the method of the ping that is unanswered.
        self._in_grace: deque[tuple[float, _Cancellations]] = deque()
        self._check_at = inf
        self._told = 0  # So many times cancellations have been sent.
        self._survived = 0  # So many of those times the server has outlived.

    def cancel(self, call: Call, reason: str) -> None:
        exchange = self._exchange
        call.client.lingering.add(call)
        exchange.set_deadline(call, exchange.now + LINGER)
        if exchange.policy.forward_cancel and not exchange.history.dies_of_cancellation:
            self._unpinged.append((call, reason))
            self._ping()

    def _ping(self) -> None:
        method = self._exchange.probe_method
        if self._pinging_with == method or not self._unpinged:
            return
        batch, self._unpinged, self._pinging_with = self._unpinged, deque(), method

        def on_answer(ok: bool, body: Json) -> None:
            self._pinging_with = ""
            self._in_grace.append((self._exchange.now + _GRACE, batch))
            self._exchange.wake_at(self._exchange.now + _GRACE)
            self._ping()

        self._exchange.ask_server(method, b"", on_answer, captured=False)

    def tick(self) -> None:
        exchange = self._exchange
        while self._unpinged and self._unpinged[0][0].upstream_id not in exchange.sent:
            self._unpinged.popleft()
        while self._in_grace and self._in_grace[0][0] <= exchange.now:
            self._tell(self._still_open(self._in_grace.popleft()[1]))
        if self._check_at <= exchange.now:
            self._check()
        if self._in_grace:
            exchange.wake_at(self._in_grace[0][0])
        if exchange.hold_until > exchange.now:
            exchange.wake_at(exchange.hold_until)
        exchange.wake_at(self._check_at)

    def _still_open(self, batch: _Cancellations) -> _Cancellations:
        sent = self._exchange.sent
        return deque((call, reason) for call, reason in batch if call.upstream_id in sent)

    def _tell(self, batch: _Cancellations) -> None:
        exchange = self._exchange
        if not batch or exchange.history.dies_of_cancellation:
            return
        for call, reason in batch:
            exchange.tell_server(jsonrpc.cancellation(call.upstream_id, reason))
        if not self._told:  # New calls wait out the first one, so that they cannot die of it.
            exchange.hold_until = exchange.now + _MAX_HOLD
        self._told += 1
        self._check_at = min(self._check_at, exchange.now + _CHECK_DELAY)

    def _check(self) -> None:
        told, self._check_at = self._told, inf

        def on_answer(ok: bool, body: Json) -> None:
            self._survived = max(self._survived, told)
            self._exchange.hold_until = 0

        self._exchange.ask_server(self._exchange.probe_method, b"", on_answer, captured=False)

    def on_crash(self) -> None:
        if self._survived < self._told:
            self._exchange.history.dies_of_cancellation = True
            self._exchange.note(
                "the server died of a cancellation and will get no more; "
                "forward_cancel = false sets that from the start"
            )
