"""One client of a group: its session, and a link to each member that it has used.

Whatever happens becomes an event for the session, and `feed` carries out what is then due. A sink
or a member may cause the next event while it is written to. The session takes that at once, and its
output waits for the writing to end, so every peer gets its lines in order.
"""

import asyncio
from collections.abc import Callable, Iterator
from math import inf
from time import monotonic
from typing import NamedTuple, Protocol

from mcpd.core.client_record import record_of
from mcpd.core.groups import events
from mcpd.core.groups.lists import directory
from mcpd.core.groups.lists.names import Route
from mcpd.core.groups.lists.search import Search
from mcpd.core.groups.record import GroupAdopted, GroupSessionRecord
from mcpd.core.groups.session import GroupSession
from mcpd.core.lifecycle import State
from mcpd.core.router.events import (
    ClientInputClosed,
    ClientLines,
    ClientRestored,
    Delivery,
    Event,
    Tick,
)
from mcpd.core.state import ClientState
from mcpd.daemon import background
from mcpd.daemon.budget import Account, Holder
from mcpd.daemon.clients.attachment import Attach, new_client
from mcpd.daemon.clients.base import Sink
from mcpd.daemon.clients.records import GroupClientRecord
from mcpd.daemon.servers.instance import Instance
from mcpd.daemon.servers.server import Server
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.ledger import Ledger
from mcpd.daemon.sharing.profile import Caller
from mcpd.wire.errors import McpdError
from mcpd.wire.framer import Framer, Lines, Oversize

_TICK_SLACK = 0.001
_READY = State.READY  # A global is found sooner than an enum's member.

_clients: set["GroupClient"] = set()  # The clients of all groups share their members' lists.


def _drop_lists() -> None:
    for client in list(_clients):
        client.feed(events.ListsDropped())


_lists = Account(
    Holder("groups"), "the lists of {}", _drop_lists, measure=directory.held_size, may_rest=True
)


class GroupOwner(Protocol):
    """What a client needs of its group."""

    view: events.View
    max_request: int
    clients: set["GroupClient"]

    def members(self, caller: Caller) -> dict[str, Server]: ...

    async def search(
        self, directory: directory.Directory, query: str, limit: int
    ) -> list[Route]: ...


class EarlierSession(NamedTuple):
    """What a client had at its group before an upgrade."""

    record: GroupSessionRecord
    links: dict[str, tuple[Server, Attach]]
    waits_for_listens: bool


class GroupClient:
    """To its sink, a group's client is what an `Attachment` is at a single server."""

    def __init__(
        self,
        group: GroupOwner,
        sink: Sink,
        caller: Caller,
        client: ClientState,
        *,
        search: bool = False,
        is_behind: Callable[[], bool] = bool,
        earlier: EarlierSession | None = None,
    ) -> None:
        """`is_behind` tells whether the sink still holds something that the client has not read."""
        self.client = client
        self.caller = caller
        self.is_attached = True
        self.is_behind = is_behind
        self._group = group
        self._sink = sink
        self._wants_search = search
        self._session = GroupSession(self._view(), client, self._withheld)
        self._members: dict[str, Server] = {}
        self._links: dict[str, MemberLink] = {}
        self._framer: Framer | None = None
        self._waits_for_listens = False
        self._is_writing = self._has_output = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf
        self._waiting = Account(
            Holder(f"client {client.name} of {group.view.name}"),
            "the requests of {} that wait for a member's list",
            lambda: self.feed(events.WaitingRefused()),
            measure=lambda: self._session.waiting_size if self.is_attached else 0,
        )
        group.clients.add(self)
        _clients.add(self)
        if earlier:
            self._waits_for_listens = earlier.waits_for_listens
            self._links = {name: MemberLink(self, *link) for name, link in earlier.links.items()}
            self.feed(GroupAdopted(earlier.record))
        self.refresh()

    def _view(self) -> events.View:
        view = self._group.view
        return view._replace(search=view.search or self._wants_search)

    # What the sink asks

    def frame_with(self, framer: Framer) -> None:
        self._framer = framer
        framer.limit = self._group.max_request

    def send(self, lines: Lines) -> None:
        self.feed(ClientLines(self.client, lines))
        if self._session.waiting_size:
            self._waiting.refresh()

    def restore(self, lines: list[bytes]) -> None:
        self.feed(ClientRestored(self.client, lines))

    def end_input(self, *, wait_for_listens: bool = True) -> None:
        if not self.client.input_closed:
            self._waits_for_listens = wait_for_listens
            self.feed(ClientInputClosed(self.client))

    def leave(self) -> None:
        if not self.is_attached:
            return
        self.is_attached = False
        self._group.clients.discard(self)
        _clients.discard(self)
        self._waiting.set(0)
        if self._timer:
            self._timer.cancel()
        while self._links:
            self._links.popitem()[1].close()
        self._sink.close()

    def obstacles(self) -> Iterator[str]:
        for link in self._links.values():
            yield from link.attachment.obstacles()
        if self._session.is_waiting or self.client.questions:
            yield f"a request of client {self.client.name} to {self._group.view.name}"

    def record(self, ledger: Ledger) -> GroupClientRecord:
        return GroupClientRecord(
            group=self._group.view.name,
            client=record_of(self.client),
            caller=ledger.record_caller(self.caller),
            wants_search=self._wants_search,
            waits_for_listens=self._waits_for_listens,
            session=self._session.record(),
            links={name: link.attachment.record(ledger) for name, link in self._links.items()},
        )

    # What the group and the links report

    def refresh(self, without: str = "") -> None:
        """Takes in the group's present settings and members."""
        group = self._group
        view = self._view()
        members = group.members(self.caller)
        members.pop(without, None)
        # A project's server may have taken the name of the user's, and owes nothing to that one.
        kept = {name: each for name, each in self._members.items() if members.get(name) is each}
        if kept.keys() != self._members.keys() & members.keys():
            self._take_members(view, kept)
        self._take_members(view, members)

    def _take_members(self, view: events.View, members: dict[str, Server]) -> None:
        group, self._members = self._group, members
        for name in self._links.keys() - self._members.keys():
            self._links.pop(name).close()
        if self._framer:
            self._framer.limit = group.max_request
        has_own = any(
            modes.has_own_process(each.settings, self.caller) for each in members.values()
        )
        self.feed(events.GroupChanged(view, list(members), group.max_request, has_own))

    def on_member_changed(self, server: Server, ready: Instance | None) -> None:
        """`ready` is the instance that has just started, if that is the change."""
        link = self._links.get(server.name)
        if not link or link.server is not server:
            return
        if ready:
            handshake = ready.router.handshake if link.attachment.instance is ready else None
            self.feed(events.MemberReady(server.name, handshake.result if handshake else None))
        else:
            self.feed(events.MemberChanged(server.name))

    def on_link_lost(self, name: str) -> None:
        """The server has gone, or now divides its clients differently and must be joined anew."""
        self.refresh(without=name)
        asyncio.get_running_loop().call_soon(self.refresh)

    def end(self, reason: str, message: str) -> None:
        self.feed(events.GroupEnded(reason, message))
        self.leave()

    # The session's boundary

    def feed(self, event: Event) -> None:
        if not self.is_attached:
            return
        self._session.handle(event, monotonic())
        self._has_output = True
        if self._is_writing:
            return
        self._is_writing = True
        try:
            while self._has_output and self.is_attached:
                self._has_output = False
                output = self._session.take_output()
                if output.wake_at < self._timer_due:
                    self._wake_at(output.wake_at)
                if output.to_client:
                    self._sink.deliver(output.to_client)
                if output.to_members:
                    for name, lines in output.to_members.items():
                        if link := self._links.get(name) or self._open_link(name):
                            link.send(lines)
                if output.notices:
                    self._on_notices(output.notices)
        finally:
            self._is_writing = False
        if self.client.input_closed and not self.client.is_owed_more(self._waits_for_listens):
            self.leave()

    def _withheld(self, name: str) -> frozenset[str]:
        if link := self._links.get(name):
            return link.attachment.instance.router.catalog.withheld
        return frozenset()

    def _open_link(self, name: str) -> "MemberLink | None":
        if not self.is_attached or name not in self._members or self._members[name].is_gone:
            return None  # The member is just being removed, and that fails its calls.
        try:
            self._links[name] = MemberLink(self, self._members[name])
        except McpdError as error:  # Such as one label too many.
            self._members[name].log.note(f"refused client {self.client.name}: {error}")
            self.refresh(without=name)
        return self._links.get(name)

    def _on_notices(self, notices: list[events.GroupNotice]) -> None:
        for notice in notices:
            if isinstance(notice, Search):
                background.spawn(self._search(notice))
            elif isinstance(notice, events.ListsGrown):
                _lists.refresh()
            elif link := self._links.get(notice.name):
                link.server.log.note(
                    f"dropping notifications that client {link.attachment.client.name} of "
                    f"{self._group.view.name} is too slow to read"
                )

    async def _search(self, search: Search) -> None:
        try:
            search.found = await self._group.search(search.directory, search.query, search.limit)
        finally:
            search.found = search.found or []
            self.feed(Tick())

    def _wake_at(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = due
        self._timer = asyncio.get_running_loop().call_at(due + _TICK_SLACK, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, inf
        self.feed(Tick())


class MemberLink:
    """The sink by which one client of a group is attached to one member."""

    def __init__(self, owner: GroupClient, server: Server, reattach: Attach | None = None) -> None:
        self.server = server
        self._owner = owner
        self._is_open = True
        if reattach:
            self.attachment = reattach(self)
        else:
            self.attachment = server.attach(
                self, owner.caller, new_client(owner.client.capabilities)
            )
        self._client = self.attachment.client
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
        lifecycle = self.attachment.instance.lifecycle
        if lifecycle.state is not _READY and self._is_open and self._client.awaits_reply:
            since = lifecycle.started_at if lifecycle.is_running else monotonic()
            is_shell = not self._owner.caller.is_host
            self._owner.feed(
                events.MemberStarting(self.server.name, since, lifecycle.reason, is_shell)
            )

    def _waiting(self) -> int:
        return self._client.queued + self._client.retained if self._is_open else 0

    def deliver(self, messages: list[Delivery]) -> None:
        if self._is_open:
            self._owner.feed(
                events.MemberLines(self.server.name, messages, self._owner.is_behind())
            )

    def pause(self, is_paused: bool) -> None:
        """A pause would hold up the other members. The router's own limits bound the queue."""

    def close(self) -> None:
        """Either side may end the link. If the server does, the owner is told."""
        if not self._is_open:
            return
        self._is_open = False
        self._requests.set(0)
        if self.attachment.is_attached:
            self.attachment.leave()
        else:
            self._owner.on_link_lost(self.server.name)
