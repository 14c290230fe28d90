"""One member as one client of the group knows it: its handshake, its lists, and what it owes.

A *job* is something that the group asks of a member and may wait for: its handshake, a list, or the
acknowledgement of a listen. No member may hold up the others, so each job has a time after which it
counts as slow. The job goes on then, and the client is told when it has brought something new.
"""

from functools import partial
from math import inf
from typing import Protocol

from mcpd.core.client_port import ClientPort
from mcpd.core.groups.lists.directory import Listing, read_listing
from mcpd.core.groups.record import MemberRecord
from mcpd.core.state import Call, OnReply
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, McpdError
from mcpd.wire.jsonrpc import Json, Members, members, string
from mcpd.wire.pager import Pages
from mcpd.wire.protocol import LISTS, VERSION_KEY

# A member may delay an answer by two seconds at most, and the answer itself takes some time too.
SLOW_TIMEOUT = 1.8
# Some hosts never list again, so a first list waits this long for a member that is starting.
FIRST_LIST_TIMEOUT = 8.0
# Asking a failed member for a list starts it again, so that is done ever more rarely.
RETRY_DELAY = 10.0
_MAX_RETRY_DELAY = 300.0
_OUTAGES = ("server_unavailable", "server_exited", "timeout", "overloaded")

HANDSHAKE = "handshake"


class MemberOwner(Protocol):
    """What a member needs of the session that it is in."""

    port: ClientPort
    # The method and params of the client's `initialize` or `server/discover`, if it has sent one.
    introduction: tuple[str, Json] | None

    def send(self, member: "Member", line: bytes) -> None: ...

    def on_joined(self, member: "Member") -> None: ...

    def on_listed(self, member: "Member", method: str, has_changed: bool) -> None: ...


class Member:
    def __init__(self, name: str, owner: MemberOwner) -> None:
        self.name = name
        self.has_joined = False  # The member has had the client's handshake, if there is one.
        self.has_been_called = False
        self.has_shown_a_page = False  # The client has read one of its `ui://` resources.
        self.handshake: Members | None = None  # The result is kept if one was asked for.
        self.lists: dict[str, Listing] = {}
        self.offered: set[str] = set()  # The list methods that it has, even if they gave nothing.
        # The next two are by job: a list method, `HANDSHAKE`, or the id of a listen.
        self.errors: dict[str, Json] = {}
        self.slow_at: dict[str, float] = {}  # The jobs under way, and when each will be too slow.
        # The lists whose fetch, once it ends, may have news for the client.
        self.left_out: set[str] = set()
        self.outdated: set[str] = set()
        self.asked: dict[bytes, OnReply] = {}  # The group's own requests are kept by id.
        # The client's requests are kept by id, which it may repeat. A reply goes back as it is,
        # unless there is a function to take it.
        self.forwarded: dict[bytes, list[tuple[Call, OnReply | None]]] = {}
        # By the member's id for a question: its id at the client, and the request that it is about.
        self.questions: dict[bytes, tuple[bytes, bytes]] = {}
        self._owner = owner
        self._port = owner.port
        self._meta: Members = {}  # The `_meta` of the last fetch serves for its retries too.
        self._unasked: list[str] = []  # The lists that wait for the handshake.
        self._last_id = 0
        self._start_failure = ""
        self._patient_until: float | None = None
        self._retry_at = 0.0
        self._retry_delay = RETRY_DELAY

    def capabilities(self) -> Members:
        return members((self.handshake or {}).get("capabilities"))

    def ask(self, method: str, params: Json, on_reply: OnReply, name: str = "") -> bytes:
        """Sends a request of the group's own. The client's requests keep the client's ids."""
        self._last_id += 1
        id = f'"mcpd-group-{name or self._last_id}"'.encode()
        self.asked[id] = on_reply
        self._owner.send(self, jsonrpc.request(id, method, params))
        return id

    def take_forwarded(self, id: bytes) -> tuple[Call, OnReply | None] | None:
        same_id = self.forwarded.pop(id, None)
        if not same_id:
            return None
        if len(same_id) > 1:
            self.forwarded[id] = same_id[1:]
        return same_id[0]

    def forget(self, call: Call) -> bool:
        """Takes back a call that the client has cancelled. Returns whether it was this member's."""
        same_id = self.forwarded.pop(call.id, [])
        if others := [forwarded for forwarded in same_id if forwarded[0] is not call]:
            self.forwarded[call.id] = others
        return len(others) < len(same_id)

    # Another session takes over

    def record(self) -> MemberRecord:
        return MemberRecord(
            has_joined=self.has_joined,
            has_been_called=self.has_been_called,
            has_shown_a_page=self.has_shown_a_page,
            handshake=jsonrpc.build(self.handshake or {}),
            offered=self.offered,
            errors={job: bytes(error) for job, error in self.errors.items()},
            meta=jsonrpc.build(self._meta),
            last_id=self._last_id,
            forwarded=list(self.forwarded),
        )

    def load(self, record: MemberRecord, calls: list[Call]) -> None:
        """`calls` are all that the client has open."""
        self.has_joined, self.has_been_called = record.has_joined, record.has_been_called
        self.has_shown_a_page, self.offered = record.has_shown_a_page, record.offered
        self.handshake = members(record.handshake) or None
        self._meta, self._last_id = members(record.meta), record.last_id
        self.forwarded = {call.id: [(call, None)] for call in calls if call.id in record.forwarded}
        self.errors = dict(record.errors)
        for error in self.errors.values():
            self._plan_retry(error)

    # Waiting

    def begin(self, job: str) -> None:
        """A member that has been slow with its handshake is not waited for a second time."""
        self.slow_at[job] = self.slow_at.get(HANDSHAKE, self._port.now + SLOW_TIMEOUT)
        self._port.timers.wake_at(self.slow_at[job])

    def is_awaited(self, job: str) -> bool:
        """Whether that job is under way, and still worth waiting for."""
        if job not in self.slow_at:
            return False
        is_first_list = job in LISTS and job not in self.lists and job not in self.errors
        if is_first_list and self._port.now < (self._patient_until or 0):
            return True
        return self._port.now < self.slow_at[job]

    def on_starting(self, since: float, failure: str, is_for_shell: bool) -> None:
        """A start is worth a longer wait, once. After a failure or a hang it is worth none."""
        now = self._port.now
        self._start_failure = failure
        if is_for_shell and not failure:
            self._patient_until = inf  # The start itself has a timeout.
        elif failure or now - since > FIRST_LIST_TIMEOUT:
            self._patient_until = now
            self.slow_at = dict.fromkeys(self.slow_at, now)
        elif self._patient_until is None:
            self._patient_until = now + FIRST_LIST_TIMEOUT
            self._port.timers.wake_at(self._patient_until)

    def why_missing(self, method: str) -> str | None:
        if method in self.errors:
            return string(members(self.errors[method]).get("message")) or "failed"
        if method not in self.lists:
            return f"{self.name} {self._start_failure or 'has not answered yet'}"
        return None

    def leave(self, error: bytes) -> None:
        """The member is no longer in the group, so its calls and its jobs fail."""
        for same_id in self.forwarded.values():
            for call, _ in same_id:
                self._port.answer(call, False, error)
        self.errors.update(dict.fromkeys(self.slow_at, error))
        self.slow_at.clear()
        self._port.timers.cancel(self.fetch_failed_lists)

    # The handshake

    def join(self) -> None:
        """Passes on the client's own handshake, which decides the process that serves it."""
        if not self.has_joined and HANDSHAKE not in self.slow_at:
            self.begin(HANDSHAKE)
            self._introduce()

    def _introduce(self) -> None:
        introduction = self._owner.introduction
        if introduction:
            self.ask(*introduction, partial(self._on_handshake, introduction))
        else:
            self._on_handshake(None, True, b"")

    def _on_handshake(self, introduction: object, ok: bool, body: Json) -> None:
        if introduction is not self._owner.introduction:
            self._introduce()  # The client has made another handshake in the meantime.
            return
        del self.slow_at[HANDSHAKE]
        self.has_joined = ok
        if ok:
            self.errors.pop(HANDSHAKE, None)
            self.handshake = members(body) or None
            self._owner.on_joined(self)
        else:
            self.errors[HANDSHAKE] = body
        while self._unasked:
            self._ask_for_list(self._unasked.pop(0))

    # Lists

    def is_due(self, method: str) -> bool:
        return method not in self.errors or self._retry_at <= self._port.now

    def on_changed(self) -> None:
        """What has made the member fail may be mended, so the next list tries it at once."""
        self._retry_at, self._retry_delay = 0.0, RETRY_DELAY

    def fetch_failed_lists(self) -> None:
        """The client hears of these lists if they have something in them now."""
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
            self._unasked.append(method)
        else:
            self._ask_for_list(method)

    def _ask_for_list(self, method: str) -> None:
        if not self.has_joined:
            self._fail(method, self.errors[HANDSHAKE])
        elif self.handshake and LISTS[method][0] not in self.capabilities():
            self._keep(method, b"[]")
        else:
            self._ask_for_page(Pages(method))

    def _ask_for_page(self, pages: Pages) -> None:
        # With one id for all clients, their replies are equal, and a capture keeps just one.
        name = f"{pages.method}-{pages.count + 1}"
        on_page = partial(self._on_page, pages)
        self.ask(pages.method, jsonrpc.with_meta(pages.params or {}, self._meta), on_page, name)

    def _on_page(self, pages: Pages, ok: bool, body: Json) -> None:
        method = pages.method
        if ok:
            self.offered.add(method)
        elif jsonrpc.error_code(body) != METHOD_NOT_FOUND:
            self._fail(method, body)
            return
        try:
            pages.add(members(body))
        except McpdError as endless:
            self._fail(method, jsonrpc.error(INTERNAL_ERROR, f"{self.name}: {endless}"))
            return
        if pages.params:
            self._ask_for_page(pages)
        else:
            self._keep(method, pages.array())

    def _keep(self, method: str, array: bytes) -> None:
        del self.slow_at[method]
        if self.errors.pop(method, None) and not self.errors:
            self.on_changed()
        known = self.lists.get(method, {})
        listing = self.lists[method] = read_listing(method, array, VERSION_KEY in self._meta)
        self._owner.on_listed(self, method, listing is not known and listing != known)

    def _fail(self, method: str, error: Json) -> None:
        del self.slow_at[method]
        self.errors[method] = error
        self._plan_retry(error)
        self._owner.on_listed(self, method, bool(self.lists.pop(method, None)))

    def _plan_retry(self, error: Json) -> None:
        """A host lists again only when it is told to, so an outage is tried again unasked.

        An error of the server's own is not, since that would keep waking a server that works.
        """
        if self._retry_at <= self._port.now:
            self._retry_at = self._port.now + self._retry_delay
            self._retry_delay = min(2 * self._retry_delay, _MAX_RETRY_DELAY)
        data = members(members(error).get("data"))
        if string(data.get("reason")) in _OUTAGES or jsonrpc.is_true(data.get("transient")):
            self._port.timers.at(self._retry_at, self.fetch_failed_lists)
