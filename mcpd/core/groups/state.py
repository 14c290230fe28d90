"""What the parts of a group's session share: the port, the members, their lists and the output."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from mcpd.core.client_port import ClientPort
from mcpd.core.groups.events import GroupNotice, ListsGrown, View
from mcpd.core.groups.lists.directory import Directory, merge
from mcpd.core.groups.member import Member
from mcpd.core.groups.record import GroupSessionRecord
from mcpd.core.state import Call, ClientState, OnReply, Policy
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build
from mcpd.wire.protocol import LIST_CHANGES, LISTS, MODERN_REQUEST_KEYS

ANNOUNCEMENT_INTERVAL = 0.2  # A member that keeps changing must not keep a host listing.

T = TypeVar("T")

# The work on one request. The generator yields a condition whenever it has to wait for one.
Steps = Generator[Callable[[], bool], None, T]
# Gives the tools that a member's `pin` keeps out of its list, by the member's name.
Withheld = Callable[[str], Iterable[str]]


def renamed(fields: Members, key: str, value: str) -> bytes:
    """The new value comes last, since some servers read keys without regard to their case."""
    fields.pop(key, None)
    fields[key] = jsonrpc.quote(value)
    return build(fields)


class GroupState:
    def __init__(self, view: View, client: ClientState, withheld: Withheld) -> None:
        self.view = view
        self.withheld = withheld
        self.client = client
        self.port = ClientPort(Policy(name=view.name, client_info=b""))
        self.port.add_client(client)
        self.members: dict[str, Member] = {}
        self.introduction: tuple[str, Json] | None = None
        self.to_members: dict[str, list[bytes]] = {}
        self.notices: list[GroupNotice] = []
        # Each function tells a member that has just joined what the client has asked of the others.
        self.catch_ups: list[Callable[[Member], None]] = []
        self._directories: dict[str, Directory] = {}
        self._unannounced: set[str] = set()
        self._quiet_until = 0.0

    def save(self, record: GroupSessionRecord) -> None:
        if self.introduction:
            record.introduction = (self.introduction[0], bytes(self.introduction[1]))
        record.members = {name: member.record() for name, member in self.members.items()}
        record.unannounced = self._unannounced

    def load(self, record: GroupSessionRecord) -> None:
        self.introduction = record.introduction
        for name, saved in record.members.items():
            self.members[name] = Member(name, self)
            self.members[name].load(saved, list(self.client.calls))
        if record.unannounced:
            self.announce(record.unannounced)

    # Members

    def send(self, member: Member, line: bytes) -> None:
        self.to_members.setdefault(member.name, []).append(line[:-1])

    def forward(
        self, call: Call, server: str, params: Json, on_reply: OnReply | None = None
    ) -> None:
        """The request keeps its id, so that its progress and its reply can come back untouched."""
        member = self.members[server]
        member.has_been_called = True
        member.forwarded.setdefault(call.id, []).append((call, on_reply))
        self.send(member, jsonrpc.request(call.id, call.method, params))
        call.drop_params()

    def joined(self) -> list[Member]:
        return [member for member in self.members.values() if member.has_joined]

    def on_joined(self, member: Member) -> None:
        for catch_up in self.catch_ups:
            catch_up(member)

    def wait_for(self, asked: Iterable[Member], *jobs: str) -> Steps[None]:
        """Waits until each of those members has done the jobs, has left, or has proved slow."""
        pairs = [(member, job) for member in asked for job in jobs]
        yield lambda: not any(member.is_awaited(job) for member, job in pairs)

    # Lists

    def fetch(self, asked: Iterable[Member], method: str, call: Call) -> None:
        """The group asks in the client's era, and with the client's capabilities."""
        meta: Members = {key: call.meta[key] for key in call.meta if key in MODERN_REQUEST_KEYS}
        for member in asked:
            member.fetch(method, meta)

    def directory(self, method: str) -> Directory:
        if method not in self._directories:
            listings = {name: member.lists.get(method, {}) for name, member in self.members.items()}
            self._directories[method] = merge(method, listings, self.view.tool_filter)
            self.notices.append(ListsGrown())
        return self._directories[method]

    def forget_directories(self) -> None:
        self._directories.clear()

    def leave_out(self, method: str) -> dict[str, str]:
        """The members that a list lacks just now, and why. A slow one is announced later."""
        missing = {}
        for name, member in self.members.items():
            if method in member.slow_at:
                member.left_out.add(method)
            if cause := member.why_missing(method):
                missing[name] = cause
        return missing

    def on_listed(self, member: Member, method: str, has_changed: bool) -> None:
        if has_changed:
            self._directories.pop(method, None)
            self.notices.append(ListsGrown())
        if method in member.outdated or (has_changed and method in member.left_out):
            self.announce([LISTS[method][0]])
        member.outdated.discard(method)
        member.left_out.discard(method)

    def announce(self, kinds: Iterable[str] = LIST_CHANGES.values()) -> None:
        """Tells the client that lists have changed, unless it has yet to see any."""
        if self.client.served:
            self._unannounced.update(kinds)
            self.port.timers.at(self._quiet_until, self._send_announcements)

    def _send_announcements(self) -> None:
        self.port.announce([self.client], self._unannounced)
        self._unannounced.clear()
        self._quiet_until = self.port.now + ANNOUNCEMENT_INTERVAL
