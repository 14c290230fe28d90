"""Feeds events to a router, and writes what is then due to the upstream and the clients."""

import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from mcpd.core.router.events import Delivery, Event, Output
from mcpd.core.router.router import Router
from mcpd.core.state import ClientState, History


class PumpOwner(Protocol):
    def write_down(self, output: Output) -> None:
        """Logs and records. It comes first, so that what a client has seen is on disk."""

    def on_output(self, output: Output) -> None:
        """Acts on the notices and the time to wake. The lines have been written by now."""


class Pump:
    def __init__(
        self,
        router: Router,
        history: History,
        owner: PumpOwner,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.send_to_server: Callable[[list[bytes]], None] | None = None
        self.clients: dict[ClientState, Callable[[list[Delivery]], None]] = {}
        self._router = router
        self._history = history
        self._owner = owner
        self._clock = clock
        self._is_writing = False
        self._deferred: deque[Event] = deque()

    def feed(self, *events: Event) -> None:
        """A peer may call this while it is written to. Those events wait until the writing ends."""
        if self._is_writing:
            self._deferred += events
            return
        for event in events:
            self._router.handle(event, self._clock(), time.time())
        output = self._write()
        while self._deferred:
            earlier = output.notices
            while self._deferred:
                self._router.handle(self._deferred.popleft(), self._clock(), time.time())
            output = self._write()
            output.notices[:0] = earlier
        self._owner.on_output(output)

    def _write(self) -> Output:
        output = self._router.take_output()
        self._is_writing = True
        try:
            if output.to_server and self.send_to_server:
                self.send_to_server(output.to_server)
            if output.notes or output.stray or self._history.capture.unrecorded:
                self._owner.write_down(output)
            if output.to_clients:
                for client, messages in output.to_clients.items():
                    if deliver := self.clients.get(client):
                        deliver(messages)
                self._history.stats.count()
        finally:
            self._is_writing = False
        return output
