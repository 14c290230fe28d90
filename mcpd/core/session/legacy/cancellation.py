"""Tells a legacy server of cancellations without killing it.

Python servers die of a cancellation that meets a call just ending, and older ones of any. So the
server is first pinged; a call that is still open a moment after the answer is really running. A
second ping, after the cancellation, shows whether the server has survived it.
"""

from collections import deque
from functools import partial

from mcpd.core.router.call_table import CallTable
from mcpd.core.state import Call
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json

LINGER = 30.0  # A cancelled call counts as in flight for this long.
_GRACE = 0.15  # A call that was just ending has this long for its reply.
_CHECK_DELAY = 0.1  # A death often shows only at the next line that the server reads.
_MAX_HOLD = 1.0

# Each call to cancel comes with its reason.
_Cancellations = deque[tuple[Call, str]]


class Canceller:
    def __init__(self, table: CallTable) -> None:
        self._table = table
        self._unpinged: _Cancellations = deque()
        self._pinging_with = ""  # The method of the ping that is unanswered.
        self._told = 0  # How often cancellations have been sent.
        self._survived = 0  # How many of those times the server has outlived.

    def cancel(self, call: Call, reason: str) -> None:
        table = self._table
        table.linger(call)
        table.set_deadline(call, table.now + LINGER)
        if table.policy.forward_cancel and not table.history.dies_of_cancellation:
            # A server that leaves the ping unanswered must not make these pile up.
            while self._unpinged and self._unpinged[0][0].upstream_id not in table.sent:
                self._unpinged.popleft()
            self._unpinged.append((call, reason))
            self._ping()

    def _ping(self) -> None:
        method = self._table.probe_method
        if self._pinging_with == method or not self._unpinged:
            return
        batch, self._unpinged, self._pinging_with = self._unpinged, deque(), method

        def on_answer(ok: bool, body: Json) -> None:
            self._pinging_with = ""
            self._table.after(_GRACE, partial(self._tell, batch))
            self._ping()

        self._table.ask_server(method, b"", on_answer, captured=False)

    def _tell(self, batch: _Cancellations) -> None:
        table = self._table
        running = [(call, reason) for call, reason in batch if call.upstream_id in table.sent]
        if not running or table.history.dies_of_cancellation:
            return
        for call, reason in running:
            table.tell_server(jsonrpc.cancellation(call.upstream_id, reason))
        if not self._told:  # New calls wait out the first one, so that they cannot die of it.
            table.hold_calls(_MAX_HOLD)
        self._told += 1
        table.after(_CHECK_DELAY, self._check)

    def _check(self) -> None:
        told = self._told

        def on_answer(ok: bool, body: Json) -> None:
            self._survived = max(self._survived, told)
            self._table.hold_calls(0)

        self._table.ask_server(self._table.probe_method, b"", on_answer, captured=False)

    def on_crash(self) -> None:
        if self._survived < self._told:
            self._table.history.dies_of_cancellation = True
            self._table.note(
                "the server died of a cancellation and will get no more; to spare it the first, "
                f"run: mcpd set {self._table.policy.name} forward_cancel=false"
            )
