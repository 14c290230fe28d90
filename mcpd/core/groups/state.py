"""What the parts of a group's session share: its members, its open calls, and what is due."""

from collections.abc import Callable, Generator, Iterable
from math import inf
from typing import NamedTuple, TypeVar

from msgspec import Struct

from mcpd.core import fanout
from mcpd.core.groups.directory import TOOLS, Directory
from mcpd.core.groups.fast_path import Shortcuts
from mcpd.core.groups.member import Member
from mcpd.core.groups.names import ToolFilter
from mcpd.core.router.events import Delivery
from mcpd.core.session import bridge
from mcpd.core.state import Call, CallState, ClientState, OnReply
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, members, string
from mcpd.wire.protocol import LIST_CHANGES, LISTS, MODERN_REQUEST_KEYS

ANNOUNCEMENT_INTERVAL = 0.2  # A member that keeps changing must not keep a host listing.

T = TypeVar("T")

# The work on one request. It yields a condition whenever it has to wait for one.
Steps = Generator[Callable[[], bool], None, T]

_ID_START = jsonrpc.response(b"\0", True, b"").index(b"\0")


def is_reply(line: bytes, id: bytes) -> bool:
    """mcpd writes every line that it delivers, so a large reply need not be parsed again."""
    return bool(id) and line.startswith((id + b',"result":', id + b',"error":'), _ID_START)


class View(NamedTuple):
    """The settings of a group that a session obeys."""

    name: str  # with its @
    tool_filter: ToolFilter = ToolFilter()
    search: bool = False


class Forwarded(Struct, eq=False):
    """A request of the client that a member is working on."""

    member: Member
    on_reply: OnReply | None  # It takes the place of passing the reply on as it is.


class Hub:
    def __init__(self, view: View, client: ClientState) -> None:
        self.view = view
        self.client = client
        self.now = 0.0
        self.members: dict[str, Member] = {}
        self.introduction: tuple[str, Json] | None = None
        self.forwarded: dict[bytes, list[Forwarded]] = {}  # By id, which a client may repeat.
        self.to_client: list[Delivery] = []
        self.to_members: dict[str, list[bytes]] = {}  # The lines have no newlines.
        self.shortcuts = Shortcuts()
        # Each tells a member that has just joined what the client has asked of the others.
        self.catch_ups: list[Callable[[Member], None]] = []
        self.announce_at = inf
        self._directories: dict[str, Directory] = {}
        self._unannounced: set[str] = set()
        self._quiet_until = 0.0

    # To members

    def send(self, member: Member, line: bytes) -> None:
        self.to_members.setdefault(member.name, []).append(line.removesuffix(b"\n"))

    def forward(
        self, member: Member, id: bytes, method: str, params: Json, on_reply: OnReply | None = None
    ) -> None:
        member.has_been_called = True
        self.forwarded.setdefault(id, []).append(Forwarded(member, on_reply))
        self.send(member, jsonrpc.request(id, method, params))

    def take_shortcut(self, line: bytes) -> bool:
        renamed = self.shortcuts.rename(line)
        if not renamed:
            return False
        member, id, line = renamed
        self.forwarded.setdefault(id, []).append(Forwarded(member, None))
        self.to_members.setdefault(member.name, []).append(line)
        return True

    def take_forwarded(self, member: Member, id: bytes) -> Forwarded | None:
        same_id = self.forwarded.get(id, [])
        for forwarded in same_id:
            if forwarded.member is member:
                same_id.remove(forwarded)
                if not same_id:
                    del self.forwarded[id]
                return forwarded
        return None

    def joined(self) -> list[Member]:
        return [member for member in self.members.values() if member.has_joined]

    def on_joined(self, member: Member) -> None:
        for catch_up in self.catch_ups:
            catch_up(member)

    def wait_for(self, asked: Iterable[Member], *jobs: str) -> Steps[None]:
        """Until each of those members has done the jobs, has left, or has proved slow."""
        pairs = [(member, job) for member in asked for job in jobs]
        yield lambda: not any(member.is_awaited(job) for member, job in pairs)

    # To the client

    def answer(self, call: Call, ok: bool, body: Json) -> None:
        if call.is_open:
            call.become(CallState.ANSWERED)
            self.to_client.append((jsonrpc.response(call.id, ok, body), call.id))

    def succeed(self, call: Call, result: Json = b"{}") -> None:
        if call.modern:
            result = bridge.modern_result(call.method, result)
        self.answer(call, True, result)

    def fail(self, call: Call, code: int, message: str, data: object = None) -> None:
        self.answer(call, False, jsonrpc.error(code, message, data))

    # Lists

    def fetch(self, asked: Iterable[Member], method: str, call: Call) -> None:
        """The group asks in the client's era, and with the client's capabilities."""
        meta: Members = {key: call.meta[key] for key in call.meta if key in MODERN_REQUEST_KEYS}
        for member in asked:
            member.fetch(method, meta)

    def directory(self, method: str) -> Directory:
        if method not in self._directories:
            listings = {name: member.lists.get(method, {}) for name, member in self.members.items()}
            self._directories[method] = Directory(method, listings, self.view.tool_filter)
        return self._directories[method]

    def forget_directories(self) -> None:
        self._directories.clear()
        self.shortcuts.clear()

    def leave_out(self, method: str) -> dict[str, str]:
        """The members that a list lacks just now, and why. A slow one is announced later."""
        missing = {}
        for name, member in self.members.items():
            if method in member.slow_at:
                member.left_out.add(method)
            if method in member.errors:
                missing[name] = string(members(member.errors[method]).get("message")) or "failed"
            elif method not in member.lists:
                missing[name] = f"{name} has not answered yet"
        return missing

    def on_listed(self, member: Member, method: str, has_changed: bool) -> None:
        if has_changed:
            self._directories.pop(method, None)
        if has_changed and method == TOOLS:
            self.shortcuts.clear()
        if method in member.outdated or (has_changed and method in member.left_out):
            self.announce([LISTS[method][0]])
        member.outdated.discard(method)
        member.left_out.discard(method)

    def announce(self, kinds: Iterable[str] = LIST_CHANGES.values()) -> None:
        """Plans to tell the client that lists have changed, unless it has yet to see any."""
        if self.client.served:
            self._unannounced.update(kinds)
            self.announce_at = self._quiet_until

    def send_announcements(self) -> None:
        for method, kind in LIST_CHANGES.items():
            if kind not in self._unannounced:
                continue
            if self.client.legacy:
                self.to_client.append((jsonrpc.notification(method), b""))
            for listen in self.client.listens:
                if listen.acknowledged and kind in listen.lists:
                    line = jsonrpc.notification(method, fanout.on_stream(listen, b""))
                    self.to_client.append((line, listen.call.id))
        self._unannounced.clear()
        self.announce_at = inf
        self._quiet_until = self.now + ANNOUNCEMENT_INTERVAL
