"""Tells a legacy server of cancellations without killing it.

Python servers die of a cancellation that meets a call just ending, and older ones of any. So the
server is first pinged; a call that is still open a moment after the answer is really running. A
second ping, after the cancellation, shows whether the server has survived it.
"""

from collections import deque
from functools import partial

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
        self._told = 0  # So many times cancellations have been sent.
        self._survived = 0  # So many of those times the server has outlived.

    def cancel(self, call: Call, reason: str) -> None:
        exchange = self._exchange
        exchange.linger(call)
        exchange.set_deadline(call, exchange.now + LINGER)
        if exchange.policy.forward_cancel and not exchange.history.dies_of_cancellation:
            # A server that leaves the ping unanswered must not make these pile up.
            while self._unpinged and self._unpinged[0][0].upstream_id not in exchange.sent:
                self._unpinged.popleft()
            self._unpinged.append((call, reason))
            self._ping()

    def _ping(self) -> None:
        method = self._exchange.probe_method
        if self._pinging_with == method or not self._unpinged:
            return
        batch, self._unpinged, self._pinging_with = self._unpinged, deque(), method

        def on_answer(ok: bool, body: Json) -> None:
            self._pinging_with = ""
            self._exchange.after(_GRACE, partial(self._tell, batch))
            self._ping()

        self._exchange.ask_server(method, b"", on_answer, captured=False)

    def _tell(self, batch: _Cancellations) -> None:
        exchange = self._exchange
        running = [(call, reason) for call, reason in batch if call.upstream_id in exchange.sent]
        if not running or exchange.history.dies_of_cancellation:
            return
        for call, reason in running:
            exchange.tell_server(jsonrpc.cancellation(call.upstream_id, reason))
        if not self._told:  # New calls wait out the first one, so that they cannot die of it.
            exchange.hold_calls(_MAX_HOLD)
        self._told += 1
        exchange.after(_CHECK_DELAY, self._check)

    def _check(self) -> None:
        told = self._told

        def on_answer(ok: bool, body: Json) -> None:
            self._survived = max(self._survived, told)
            self._exchange.hold_calls(0)

        self._exchange.ask_server(self._exchange.probe_method, b"", on_answer, captured=False)

    def on_crash(self) -> None:
        if self._survived < self._told:
            self._exchange.history.dies_of_cancellation = True
            self._exchange.note(
                "the server died of a cancellation and will get no more; to spare it the first, "
                f"run: mcpd set {self._exchange.policy.name} forward_cancel=false"
            )
