"""The sink by which one client of a group is attached to one member."""

from typing import Protocol

from mcpd.core.router.events import Delivery, Lines
from mcpd.daemon.budget import Account, Holder
from mcpd.daemon.clients.attachment import new_client
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Caller
from mcpd.wire.framing import Oversize


class LinkOwner(Protocol):
    def on_member_lines(self, link: "Link", messages: list[Delivery]) -> None: ...

    def on_member_closed(self, link: "Link") -> None: ...


class Link:
    def __init__(
        self, owner: LinkOwner, server: Server, caller: Caller, capabilities: bytes
    ) -> None:
        self.server = server
        self._owner = owner
        self._client = new_client(capabilities)
        self.attachment = server.attach(self, caller, self._client)
        # Past the memory budget, the client loses its calls to this member and keeps the others.
        self._requests = Account(
            Holder(f"client {self._client.name}", server.log.note),
            "{}, whose requests wait",
            self.attachment.leave,
            measure=self._waiting,
        )

    def send(self, lines: list[bytes]) -> None:
        """The group's socket allows the largest limit of any member, so this one's applies here."""
        limit = self.attachment.instance.settings.max_request
        framed: Lines = []
        for line in lines:
            framed.append(line if len(line) <= limit else Oversize(line, line, len(line)))
        self.attachment.send(framed)
        if self._client.queued or self._client.retained:
            self._requests.refresh()

    def _waiting(self) -> int:
        if not self.attachment.is_attached:
            return 0
        return self._client.queued + self._client.retained

    def deliver(self, messages: list[Delivery]) -> None:
        self._owner.on_member_lines(self, messages)

    def pause(self, is_paused: bool) -> None:
        """A pause would hold up the other members. The router's own limits bound the queue."""

    def close(self) -> None:
        self._requests.set(0)
        self._owner.on_member_closed(self)
