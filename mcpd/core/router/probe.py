"""Finds a server that hangs. It takes evidence for that, since a restart loses the server's state.

A server that has been silent for `probe_interval` gets a probe. It counts as hung if all of this
holds for a while:

- It has said nothing at all since the probe.
- It is known to answer such a probe. Some healthy servers ignore `ping`, so one that has never
  answered a ping is also asked for a list that it declares.
- Nobody waits for a call that could be the reason. A Python server answers nothing while it runs a
  synchronous tool, and that may take any time.
"""

from math import inf

from mcpd.core.router.events import Broken
from mcpd.core.router.server_reader import ServerReader
from mcpd.core.session.base import Session
from mcpd.core.state import Call
from mcpd.wire.jsonrpc import Json
from mcpd.wire.protocol import LISTS

# The wait for an answer is counted in steps, so that a machine's sleep uses up only one.
_STEPS = 3
_MIN_WAIT = 2.0
_MAX_WAIT = 30.0
# A tool that is called this soon after a probe can still keep the server from answering it.
_RACE = 2.0


class Probe:
    def __init__(self, session: Session, reader: ServerReader) -> None:
        self._reader = reader
        self._session = session
        self._table = table = session.table
        self._interval = table.policy.probe_interval
        self._wait = min(max(self._interval, _MIN_WAIT), _MAX_WAIT)
        self._probes: dict[str, Call] = {}  # Only the latest of each method is kept.
        self._asked_at: float | None = None
        self._silent_steps = 0
        self._is_known_to_answer = session.handshake.modern
        if session.handshake.modern:
            table.probe_with("server/discover")  # The modern era has no ping.
        if self._interval:
            table.after(self._interval, self._look)

    def _look(self) -> None:
        self._table.after(self._step(), self._look)

    def _step(self) -> float:
        """Returns the time until the next step."""
        table = self._table
        if self._asked_at is None or self._reader.last_heard >= self._asked_at:
            self._asked_at = None
            return self._ask_if_silent()
        if not self._is_known_to_answer and not self._list_is_asked():
            return self._ask_for_a_list()
        if not self._may_be_working(self._asked_at):
            self._silent_steps += 1
        if self._silent_steps == _STEPS:
            method = next(reversed(self._probes))
            table.notify(Broken(f"hung: no answer to {method} for {self._wait:g}s"))
        return self._wait / _STEPS

    def _ask_if_silent(self) -> float:
        table = self._table
        silence = table.now - self._reader.last_heard
        if silence < self._interval:
            return self._interval - silence
        has_one_call = sum(table.callers.values()) == 1 and not self._has_abandoned_call()
        if has_one_call and self._oldest_awaited() < inf:
            return self._interval  # One long call is all that there is to it.
        for earlier in self._probes.values():
            if earlier.is_open:
                table.release(earlier)
        self._probes.clear()
        return self._ask(table.probe_method)

    def _list_is_asked(self) -> bool:
        return any(method in LISTS for method in self._probes)

    def _ask_for_a_list(self) -> float:
        for method, (capability, _) in LISTS.items():
            if capability in self._session.handshake.capabilities:
                return self._ask(method)
        return self._interval  # Nothing can show that this server hangs.

    def _ask(self, method: str) -> float:
        def on_reply(ok: bool, body: Json) -> None:
            ping = self._probes.get("ping")
            if method == "ping" or (ping and ping.is_open):
                self._table.probe_with(method)
            self._is_known_to_answer = True

        self._asked_at, self._silent_steps = self._table.now, 0
        self._probes[method] = self._session.ask(method, {}, on_reply, captured=False)
        return self._wait / _STEPS

    def _may_be_working(self, asked_at: float) -> bool:
        """Whether somebody waits for a call that could explain the silence."""
        oldest = self._oldest_awaited()
        if oldest == inf:
            return False
        if oldest <= asked_at + _RACE:
            return True
        if not self._has_abandoned_call():
            return False  # The server was idle when it left the probe unanswered.
        # The server may still be finishing an abandoned call, and a later one deserves its turn.
        # But a client that has given up after the probe too, and tries again, has no such patience.
        abandoned = self._session.last_abandoned_start
        return abandoned <= asked_at + _RACE or oldest < abandoned

    def _has_abandoned_call(self) -> bool:
        return self._session.last_abandoned_at >= self._reader.last_heard

    def _oldest_awaited(self) -> float:
        """When the oldest call began that the server has been sent and a client waits for."""
        oldest = inf
        for client in self._table.clients:
            for call in (*client.calls, *client.parked):
                if call.upstream_id and call.method != "ping":
                    oldest = min(oldest, call.started)
        return oldest
