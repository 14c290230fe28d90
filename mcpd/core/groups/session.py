"""One client's session with a group.

The group is a client of each member's router, and stands there for this one client alone. It passes
the client's handshake to every member, merges their lists, and sends each request to its member
with only the name changed. The request keeps its id, so its progress and its reply come back
untouched. Sharing, the two eras, timeouts and a member's own filters remain the router's work.

Like the router, it does no I/O and reads no clock. After each event, its caller takes what is due
from `take_for_client`, `hub.to_members` and `calls.searches`, and calls `tick` at `wake_at`.
"""

from math import inf

from mcpd.core.groups.calls import Calls
from mcpd.core.groups.client_reader import ClientReader
from mcpd.core.groups.member import Member
from mcpd.core.groups.member_reader import MemberReader
from mcpd.core.groups.state import Hub, View
from mcpd.core.groups.subscriptions import Subscriptions
from mcpd.core.router.events import Delivery, Lines
from mcpd.core.state import ClientState
from mcpd.wire import jsonrpc
from mcpd.wire.errors import own_error
from mcpd.wire.jsonrpc import members
from mcpd.wire.jsontext import encode


class GroupSession:
    def __init__(self, view: View, client: ClientState) -> None:
        self.hub = hub = Hub(view, client)
        self.calls = Calls(hub)
        self.wake_at = inf
        self._subscriptions = Subscriptions(hub)
        self.from_members = MemberReader(hub, self.calls, self._subscriptions)
        self.from_client = ClientReader(hub, self.calls, self._subscriptions, self.from_members)

    @property
    def awaits_reply(self) -> bool:
        waiting = self.from_client.waiting
        return bool(self.hub.forwarded) or any(call.is_open for call in waiting)

    def tick(self, now: float) -> None:
        """Lets the calls go on whose wait is over. It is also due when a search has ended."""
        self.hub.now = now
        self._after_event(has_news=True)

    def _after_event(self, *, has_news: bool) -> None:
        """Thousands of calls may wait, so they are looked at only if a wait may have ended."""
        hub = self.hub
        if has_news or hub.now >= self.wake_at:
            self.from_client.advance()
        if hub.announce_at <= hub.now:
            hub.send_announcements()
        self.wake_at = hub.announce_at
        if self.from_client.waiting:
            for member in hub.members.values():
                for time in member.slow_at.values():
                    if hub.now < time < self.wake_at:
                        self.wake_at = time

    # The client

    def on_client_lines(self, lines: Lines, max_request: int, now: float) -> None:
        self.hub.now = now
        self.from_client.on_lines(lines, max_request)
        if self.from_client.waiting or self.hub.announce_at < self.wake_at:
            self._after_event(has_news=False)

    def take_for_client(self) -> list[Delivery]:
        hub, batches = self.hub, self.from_client.batches
        if batches.expected:
            batches.collect()
        messages, hub.to_client = hub.to_client, []
        return messages

    def restore(self, lines: list[bytes], now: float) -> None:
        self.hub.now = now
        self.from_client.restore(lines)
        self.hub.client.served = True
        self.hub.announce()
        self.tick(now)

    def on_input_closed(self) -> None:
        self.hub.client.input_closed = True
        self.from_members.give_up_questions()

    def end(self, reason: str, message: str) -> None:
        """Fails all that the client still waits for."""
        hub, error = self.hub, encode(own_error(reason, message))
        for call in self.from_client.waiting:
            hub.answer(call, False, error)
        for member in hub.members.values():
            self._fail_forwarded(member, error)
        if reason != "daemon_exited":  # The next daemon restores them.
            self._subscriptions.close_listens()

    # The members

    def on_member_lines(self, name: str, messages: list[Delivery], now: float) -> None:
        hub = self.hub
        hub.now = now
        member = hub.members[name]
        had_jobs = bool(member.slow_at)
        self.from_members.on_lines(member, messages)
        if self.from_client.waiting or hub.announce_at < self.wake_at:
            self._after_event(has_news=had_jobs)

    def change(self, view: View, names: list[str], now: float) -> None:
        """Takes in the group's present settings and members."""
        hub = self.hub
        hub.now = now
        if view == hub.view and hub.members.keys() == set(names):
            return
        hub.view = view
        for name in hub.members.keys() - set(names):
            self._remove(hub.members.pop(name), f"{view.name} has lost its connection to {name}")
        for name in names:
            if name not in hub.members:
                hub.members[name] = Member(name, hub)
                if hub.introduction or hub.client.listens:
                    hub.members[name].join()
        hub.forget_directories()
        hub.announce()
        self.tick(now)

    def _remove(self, member: Member, why: str) -> None:
        error = encode(own_error("server_exited", why))
        self.hub.to_members.pop(member.name, None)
        self._fail_forwarded(member, error)
        self.from_members.withdraw_questions(member)
        self._subscriptions.forget(member)
        member.errors.update(dict.fromkeys(member.slow_at, error))
        member.slow_at.clear()

    def _fail_forwarded(self, member: Member, error: bytes) -> None:
        hub = self.hub
        for id in list(hub.forwarded):
            while hub.take_forwarded(member, id):
                hub.to_client.append((jsonrpc.response(id, False, error), id))

    def on_member_ready(self, name: str, handshake: bytes | None, now: float) -> None:
        """A process of that member has started. `handshake` is there if it serves this client."""
        hub = self.hub
        hub.now = now
        member = hub.members[name]
        if handshake and member.handshake:
            member.handshake = members(handshake)
        # The member's router announces a restart, but only to the clients that it has served.
        if member.errors:
            member.join()
            member.fetch_failed_lists()
        self._subscriptions.open_streams(member)
        self.tick(now)

    def on_member_changed(self, name: str, now: float) -> None:
        """It was stopped by hand, or has other settings."""
        self.hub.members[name].retry_at.clear()
        self.hub.announce()
        self.tick(now)
