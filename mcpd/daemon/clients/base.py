"""The interface between a server and one of its clients."""

from collections.abc import Callable, Iterator
from typing import Protocol

from mcpd.core.router.events import Delivery
from mcpd.core.state import ClientState
from mcpd.daemon.clients.records import PlaceRecord
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.wire.framer import Framer, Lines


class Sink(Protocol):
    """Where a client's messages go. A sink may call its attachment from any of these."""

    def deliver(self, messages: list[Delivery]) -> None:
        """Takes lines, each with the id of the client's request that it belongs to, if any."""

    def pause(self, is_paused: bool) -> None:
        """A paused client should send nothing, since too much of what it sent still waits."""

    def close(self) -> None:
        """The client is no longer attached. Nothing more will be delivered."""


class Attached(Protocol):
    """A client's place at a server or at a group. `Attachment` explains the methods."""

    client: ClientState
    is_attached: bool

    def frame_with(self, framer: Framer) -> None: ...

    def send(self, lines: Lines) -> None: ...

    def restore(self, lines: list[bytes]) -> None: ...

    def end_input(self, *, wait_for_listens: bool = True) -> None: ...

    def leave(self) -> None: ...

    def obstacles(self) -> Iterator[str]: ...

    def record(self, ledger: Ledger) -> PlaceRecord: ...


AttachAnywhere = Callable[[Sink], Attached]
