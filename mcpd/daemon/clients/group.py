"""One client of a group: its session, and an attachment to each member that it has used."""

import asyncio
import time
from collections.abc import Callable
from math import inf
from typing import Protocol

from mcpd.core.groups.directory import Directory
from mcpd.core.groups.names import Route
from mcpd.core.groups.search import Search
from mcpd.core.groups.session import GroupSession
from mcpd.core.groups.state import View
from mcpd.core.router.events import Delivery, Lines
from mcpd.core.state import ClientState
from mcpd.daemon import background
from mcpd.daemon.budget import Account, Holder
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.group_link import Link
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing.profile import Caller
from mcpd.wire.framing import Framer

_TICK_SLACK = 0.001


class GroupOwner(Protocol):
    """What a client needs of its group."""

    view: View
    max_request: int
    clients: set["GroupClient"]

    @property
    def servers(self) -> dict[str, Server]: ...

    async def search(self, directory: Directory, query: str, limit: int) -> list[Route]: ...


class GroupClient:
    """To its sink it is what an `Attachment` is at a single server."""

    def __init__(
        self,
        group: GroupOwner,
        sink: Sink,
        caller: Caller,
        client: ClientState,
        *,
        search: bool = False,
        is_behind: Callable[[], bool] = bool,
    ) -> None:
        """`is_behind` tells whether the sink still holds something that the client has not read."""
        self.client = client
        self.caller = caller
        self.is_attached = True
        self._group = group
        self._sink = sink
        self._wants_search = search
        self._is_behind = is_behind
        self._session = GroupSession(group.view, client)
        self._links: dict[str, Link] = {}
        self._framer: Framer | None = None
        self._waits_for_listens = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf
        self._waiting = Account(
            Holder(f"client {client.name} of {group.view.name}"),
            "the requests of {} that wait for a member's list",
            self._refuse_waiting,
            measure=lambda: self._session.from_client.waiting_size if self.is_attached else 0,
        )
        group.clients.add(self)
        self.refresh()

    # What the sink asks

    def frame_with(self, framer: Framer) -> None:
        self._framer = framer
        framer.limit = self._group.max_request

    def send(self, lines: Lines) -> None:
        if self.is_attached:
            self._session.on_client_lines(lines, self._group.max_request, time.monotonic())
            if self._session.from_client.waiting:
                self._waiting.refresh()
            self._flush()

    def restore(self, lines: list[bytes]) -> None:
        self._session.restore(lines, time.monotonic())
        self._flush()

    def end_input(self, *, wait_for_listens: bool = True) -> None:
        if self.is_attached and not self.client.input_closed:
            self._waits_for_listens = wait_for_listens
            self._session.on_input_closed()
            self._flush()

    def leave(self) -> None:
        if not self.is_attached:
            return
        self.is_attached = False
        self._group.clients.discard(self)
        self._waiting.set(0)
        if self._timer:
            self._timer.cancel()
        while self._links:
            self._links.popitem()[1].attachment.leave()
        self._sink.close()

    # What the group reports

    def refresh(self, without: str = "") -> None:
        """Takes in the group's present settings and members."""
        group = self._group
        view = group.view._replace(search=group.view.search or self._wants_search)
        names = [name for name in group.servers if name != without]
        self._session.change(view, names, time.monotonic())
        for name in self._links.keys() - set(names):
            self._links.pop(name).attachment.leave()
        if self._framer:
            self._framer.limit = group.max_request
        self._flush()

    def on_member_changed(self, server: Server, ready: Instance | None) -> None:
        """`ready` is the instance that has just started, if that is the change."""
        link = self._links.get(server.name)
        if not link or link.server is not server:
            return
        if ready:
            handshake = ready.router.handshake if link.attachment.instance is ready else None
            result = handshake.result if handshake else None
            self._session.on_member_ready(server.name, result, time.monotonic())
        else:
            self._session.on_member_changed(server.name, time.monotonic())
        self._flush()

    def end(self, reason: str, message: str) -> None:
        self._session.end(reason, message)
        self._flush()
        self.leave()

    # What the links report

    def on_member_lines(self, link: Link, messages: list[Delivery]) -> None:
        name, reader = link.server.name, self._session.from_members
        if self._links.get(name) is not link:
            return
        if reader.unread and not self._is_behind():
            reader.unread.clear()
        had_dropped = name in reader.flooding
        self._session.on_member_lines(name, messages, time.monotonic())
        if name in reader.flooding and not had_dropped:
            link.server.log.note(
                f"dropping notifications that client {link.attachment.client.name} of "
                f"{self._group.view.name} is too slow to read"
            )
        self._flush()

    def on_member_closed(self, link: Link) -> None:
        """The server has gone, or now divides its clients differently and must be joined anew."""
        name = link.server.name
        if self._links.get(name) is link:
            self.refresh(without=name)
            asyncio.get_running_loop().call_soon(self._rejoin)

    def _rejoin(self) -> None:
        if self.is_attached:
            self.refresh()

    def _refuse_waiting(self) -> None:
        self._session.from_client.refuse_waiting()
        self._flush()

    # What is due

    def _flush(self) -> None:
        """A member may answer at once, and so this may run again inside itself."""
        session = self._session
        hub = session.hub
        while self.is_attached and (hub.to_client or hub.to_members):
            if hub.to_client:
                if messages := session.take_for_client():
                    self._sink.deliver(messages)
            else:
                name, lines = hub.to_members.popitem()
                if link := self._links.get(name) or self._open_link(name):
                    link.send(lines)
        if not self.is_attached:
            return
        while session.calls.searches:
            background.spawn(self._search(session.calls.searches.pop(0)))
        if session.wake_at < self._timer_due:
            self._wake_at(session.wake_at)
        if self.client.input_closed and not self._is_owed_more():
            self.leave()

    def _is_owed_more(self) -> bool:
        return self._session.awaits_reply or (self._waits_for_listens and bool(self.client.listens))

    def _open_link(self, name: str) -> Link | None:
        server = self._group.servers.get(name)
        if not server:
            return None  # It is just being removed, and `refresh` will fail its calls.
        self._links[name] = Link(self, server, self.caller, self.client.capabilities)
        return self._links[name]

    async def _search(self, search: Search) -> None:
        try:
            search.found = await self._group.search(search.directory, search.query, search.limit)
        finally:
            search.found = search.found or []
            self._tick()

    def _wake_at(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = due
        self._timer = asyncio.get_running_loop().call_at(due + _TICK_SLACK, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, inf
        self._tick()

    def _tick(self) -> None:
        self._session.tick(time.monotonic())
        self._flush()
