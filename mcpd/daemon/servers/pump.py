"""Feeds events to a router, and writes what is then due to the upstream and the clients."""

from collections.abc import Callable
from time import monotonic, time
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
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.send_to_server: Callable[[list[bytes]], None] | None = None
        self.clients: dict[ClientState, Callable[[list[Delivery]], None]] = {}
        self._router = router
        self._history = history
        self._owner = owner
        self._clock = clock
        self._is_writing = False
        self._deferred: list[Event] = []

    def feed(self, *events: Event) -> None:
        """A peer may call this while it is written to. Those events wait until the writing ends."""
        if self._is_writing:
            self._deferred += events
            return
        router, history = self._router, self._history
        notices = None
        while True:
            history.capture.time = time()
            for event in events:
                router.handle(event, self._clock())
            output = router.take_output()
            self._is_writing = True
            try:
                if output.to_server and self.send_to_server:
                    self.send_to_server(output.to_server)
                if output.notes or output.stray or history.capture.unrecorded:
                    self._owner.write_down(output)
                if output.to_clients:
                    for client, messages in output.to_clients.items():
                        if client in self.clients:
                            self.clients[client](messages)
                    history.stats.count()
            finally:
                self._is_writing = False
            if notices:
                output.notices[:0] = notices
            if not self._deferred:
                break
            events, self._deferred, notices = tuple(self._deferred), [], output.notices
        self._owner.on_output(output)
