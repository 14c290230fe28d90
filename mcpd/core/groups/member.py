"""One member as one client of the group knows it: its handshake, its lists, and what it owes."""

from collections.abc import Callable
from typing import Protocol

from mcpd.core.groups.directory import Listing, read_listing
from mcpd.core.state import OnReply
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, McpdError
from mcpd.wire.jsonrpc import Json, Members, members
from mcpd.wire.pager import Cursors
from mcpd.wire.protocol import LISTS

# A member may delay an answer by two seconds at most, and the answer itself takes some time too.
SLOW_TIMEOUT = 1.8
RETRY_DELAY = 10.0  # Asking a failed member for a list starts it again, so not every list does.
MAX_LIST_SIZE = 64 << 20

HANDSHAKE = "handshake"


class MemberOwner(Protocol):
    """What a member needs of the session that it is in."""

    now: float
    # The method and params of the client's `initialize` or `server/discover`, if it has sent one.
    introduction: tuple[str, Json] | None

    def send(self, member: "Member", line: bytes) -> None: ...

    def on_joined(self, member: "Member") -> None: ...

    def on_listed(self, member: "Member", method: str, has_changed: bool) -> None: ...


class Member:
    def __init__(self, name: str, owner: MemberOwner) -> None:
        self.name = name
        self.has_joined = False  # It has had the client's handshake, if there is one.
        self.has_been_called = False
        self.handshake: Members | None = None  # The result, if it was asked for one.
        self.lists: dict[str, Listing] = {}
        self.offered: set[str] = set()  # The list methods that it has, even if they gave nothing.
        # The next two are by job: a list method, `HANDSHAKE`, or the id of a listen.
        self.errors: dict[str, Json] = {}
        self.slow_at: dict[str, float] = {}  # The jobs under way, and when each will be too slow.
        # The lists whose fetch, once it ends, may have news for the client.
        self.left_out: set[str] = set()
        self.outdated: set[str] = set()
        self.asked: dict[bytes, OnReply] = {}
        self.retry_at: dict[str, float] = {}  # By list method, after it has failed.
        self._meta: Members = {}  # That of the last fetch.
        self._owner = owner
        self._after_joining: list[Callable[[], None]] = []
        self._last_id = 0

    def is_awaited(self, job: str) -> bool:
        """Whether that job is under way, and still worth waiting for."""
        return self._owner.now < self.slow_at.get(job, 0)

    def capabilities(self) -> Members:
        return members((self.handshake or {}).get("capabilities"))

    def ask(self, method: str, params: Json, on_reply: OnReply) -> bytes:
        """Sends a request of the group's own. The client's requests keep the client's ids."""
        self._last_id += 1
        id = b'"mcpd-group-%d"' % self._last_id
        self.asked[id] = on_reply
        self._owner.send(self, jsonrpc.request(id, method, params))
        return id

    def begin(self, job: str) -> None:
        """A member that has been slow with its handshake is not waited for a second time."""
        self.slow_at[job] = self.slow_at.get(HANDSHAKE, self._owner.now + SLOW_TIMEOUT)

    # The handshake

    def join(self) -> None:
        """Passes on the client's own handshake, which decides the process that serves it."""
        if self.has_joined or HANDSHAKE in self.slow_at:
            return
        self.begin(HANDSHAKE)
        self._introduce()

    def _introduce(self) -> None:
        introduction = self._owner.introduction

        def on_reply(ok: bool, body: Json) -> None:
            if introduction is self._owner.introduction:
                self._on_handshake(ok, body)
            else:
                self._introduce()  # The client has made another handshake in the meantime.

        if introduction:
            self.ask(*introduction, on_reply)
        else:
            self._on_handshake(True, b"")

    def _on_handshake(self, ok: bool, body: Json) -> None:
        del self.slow_at[HANDSHAKE]
        self.has_joined = ok
        if ok:
            self.errors.pop(HANDSHAKE, None)
            self.handshake = members(body) or None
            self._owner.on_joined(self)
        else:
            self.errors[HANDSHAKE] = body
        waiting, self._after_joining = self._after_joining, []
        for proceed in waiting:
            proceed()

    # Lists

    def is_due(self, method: str) -> bool:
        return method not in self.errors or self.retry_at.get(method, 0) <= self._owner.now

    def fetch_failed_lists(self) -> None:
        """The client hears of them if they have something in them now."""
        for method in LISTS:
            if method in self.errors:
                self.left_out.add(method)
                self.fetch(method, self._meta)

    def fetch(self, method: str, meta: Members) -> None:
        """Asks for every page of a list. Until it has come, the last one stays in use."""
        if method in self.slow_at:
            return
        self._meta = meta
        self.begin(method)
        self.join()
        if HANDSHAKE in self.slow_at:
            self._after_joining.append(lambda: self._fetch_pages(method, meta))
        else:
            self._fetch_pages(method, meta)

    def _fetch_pages(self, method: str, meta: Members) -> None:
        capability, key = LISTS[method]
        items: list[Json] = []
        cursors = Cursors(method)
        size = 0

        def on_page(ok: bool, body: Json) -> None:
            nonlocal size
            size += len(body)
            if ok:
                self.offered.add(method)
            page = members(body)
            if not ok and jsonrpc.decode(page.get("code")) != METHOD_NOT_FOUND:
                self._fail(method, body)
                return
            cursor = bytes(page.get("nextCursor", b""))
            if not cursors.is_repeat(cursor):
                items.extend(jsonrpc.elements(page.get(key)))
            try:
                is_last = not cursors.goes_on(cursor)
                is_endless = size > MAX_LIST_SIZE
            except McpdError:
                is_last, is_endless = False, True
            if is_last:
                self._keep(method, items)
            elif is_endless:
                cause = f"the pages of {self.name}'s {method} do not end"
                self._fail(method, jsonrpc.error(INTERNAL_ERROR, cause))
            else:
                self.ask(method, jsonrpc.with_meta({"cursor": cursor}, meta), on_page)

        if not self.has_joined:
            self._fail(method, self.errors[HANDSHAKE])
        elif self.handshake and capability not in self.capabilities():
            self._keep(method, [])
        else:
            self.ask(method, jsonrpc.with_meta({}, meta), on_page)

    def _keep(self, method: str, items: list[Json]) -> None:
        del self.slow_at[method]
        self.errors.pop(method, None)
        known = self.lists.setdefault(method, {})
        has_changed = False
        if items != list(known.values()):  # Comparing is far quicker than reading.
            self.lists[method] = read_listing(method, items)
            has_changed = self.lists[method] != known
        self._owner.on_listed(self, method, has_changed)

    def _fail(self, method: str, error: Json) -> None:
        del self.slow_at[method]
        self.errors[method] = error
        self.retry_at[method] = self._owner.now + RETRY_DELAY
        self._owner.on_listed(self, method, bool(self.lists.pop(method, None)))
