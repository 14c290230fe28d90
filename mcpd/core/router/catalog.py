"""A server's handshake and whole lists, kept to type arguments and to answer while it sleeps."""

from collections.abc import Callable
from functools import partial
from math import inf

from mcpd.core.router import pin
from mcpd.core.router.call_table import CallTable
from mcpd.core.router.events import CatalogChanged, CatalogOutdated, ListWanted
from mcpd.core.session import bridge
from mcpd.core.session.base import LocalResponder, Session
from mcpd.core.session.snapshot import Snapshot
from mcpd.core.state import Call
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, McpdError, own_error
from mcpd.wire.jsonrpc import Json, build, members
from mcpd.wire.jsontext import encode
from mcpd.wire.pager import Pages
from mcpd.wire.protocol import LIST_CHANGES, LISTEN, LISTS

_TOOLS = "tools/list"
_REFRESH_DELAY = 0.5  # Changes come in bursts.
# A list that nobody has asked for is given up after so many pages. Tools are worth more of them,
# since every host lists those, and a server's resources may be a whole database.
_MAX_UNASKED_PAGES = 20
_MAX_UNASKED_TOOL_PAGES = 100
# A sleeping server's lists do not change. Whatever else a listen asks for takes a process.
_LIST_FILTERS = frozenset(f"{kind}ListChanged" for kind in LIST_CHANGES.values())


class Catalog:
    def __init__(self, table: CallTable, cached: Snapshot | None) -> None:
        self._table = table
        self.snapshot: Snapshot | None = None
        # Each list that is being fetched has the actions that wait for it.
        self.fetching: dict[str, list[Callable[[], None]]] = {}
        self._stale: set[str] = set()
        self._unasked: set[str] = set()  # Of the lists being fetched, nobody waits for these.
        self._session: Session | None = None
        self._has_news = False  # The snapshot has changed since it was last reported whole.
        self.screened = pin.ScreenedTools()
        self._withheld_in_page: frozenset[str] = frozenset()
        self._tools_asked_at = -inf  # When the tools in the snapshot were asked for.
        self._replace(cached)

    def fresh(self, method: str) -> tuple[bool, bytes] | None:
        """Whether the list could be had, and its result or error. None if it may be outdated."""
        if self.snapshot and method not in self._stale and method not in self.fetching:
            return self.snapshot.lists.get(method)
        return None

    def on_outdated(self, event: CatalogOutdated) -> None:
        if self._session:
            self.on_ready(self._session)
        else:
            self._replace(event.cached)

    def _replace(self, cached: Snapshot | None) -> None:
        self.snapshot = cached
        self._stale.clear()
        self.screen_tools()

    def on_ready(
        self, session: Session, known: dict[str, tuple[bool, bytes]] | None = None
    ) -> None:
        self._session = session
        self.snapshot = Snapshot(session.handshake, dict(known or {}))
        self.screened, self._tools_asked_at = pin.ScreenedTools(), -inf
        if self._table.policy.pin:
            self.snapshot.lists.pop(_TOOLS, None)  # The known list lacks what was withheld.
        self._stale = LISTS.keys() - self.snapshot.lists.keys()
        offered = session.handshake.capabilities
        if known is None or any(LISTS[method][0] in offered for method in self._stale):
            self._refresh()

    def on_exit(self) -> None:
        self._session = None
        self._stale.update(self.fetching)
        self.fetching.clear()

    def on_change(self, capability: str) -> None:
        self._stale.update(method for method, (needs, _) in LISTS.items() if needs == capability)
        if self._table.policy.keep_lists:
            self._table.after(_REFRESH_DELAY, self._refresh)

    def _refresh(self) -> None:
        session = self._session
        if session and self._table.policy.keep_lists:
            self._table.notify(CatalogChanged())
            for method, (capability, _) in LISTS.items():
                if method in self._stale and capability in session.handshake.capabilities:
                    self._fetch_unasked(method)

    def _fetch_unasked(self, method: str) -> None:
        if method not in self.fetching:
            self.fetch(method)
            self._unasked.add(method)

    def on_list_wanted(self, event: ListWanted) -> None:
        self.fetch(event.method)

    def fetch(self, method: str, then: Callable[[], None] | None = None) -> None:
        """Gets every page of a list, unless that is under way already, or no process runs."""
        if not self._session:
            return
        self._unasked.discard(method)
        if method not in self.fetching:
            self.fetching[method] = []
            self._stale.discard(method)
            if method == _TOOLS:
                self.fetching[method].append(partial(self._note_age, self._table.now))
            self._ask_for_page(self._session, Pages(method))
        if then:
            self.fetching[method].append(then)

    def _ask_for_page(self, session: Session, pages: Pages) -> None:
        call = session.ask(pages.method, pages.params or {}, partial(self._on_page, session, pages))
        self._table.restart_clock(call)

    def _on_page(self, session: Session, pages: Pages, ok: bool, body: Json) -> None:
        method = pages.method
        if not ok:
            self._keep(method, False, bytes(body))
            return
        try:
            pages.add(members(body))
        except McpdError as endless:
            self._keep(method, False, jsonrpc.error(INTERNAL_ERROR, str(endless)))
            return
        limit = _MAX_UNASKED_TOOL_PAGES if method == _TOOLS else _MAX_UNASKED_PAGES
        if pages.params is None:
            self._keep(method, True, build({LISTS[method][1]: pages.array()}))
        elif method in self._unasked and pages.count >= limit:
            self._give_up(method)
        else:
            self._ask_for_page(session, pages)

    def _give_up(self, method: str) -> None:
        del self.fetching[method]
        if self.snapshot:
            self.snapshot.lists.pop(method, None)
        self._table.notify(CatalogChanged())

    def _keep(self, method: str, ok: bool, body: bytes) -> None:
        followers = self.fetching.pop(method)
        if snapshot := self.snapshot:
            if method != _TOOLS or not self._table.policy.pin:
                snapshot.lists[method], self._has_news = (ok, body), True
            elif not ok or body != snapshot.offered_tools:  # Under a pin, each call asks again.
                snapshot.lists[method], self._has_news = (ok, body), True
                snapshot.unscreened_tools = None
                self.screen_tools()
        if self._has_news:
            self._table.notify(CatalogChanged())
            self._has_news = bool(self.fetching)
        for follower in followers:
            follower()

    # Under `pin = true`

    def _note_age(self, asked_at: float) -> None:
        self._tools_asked_at = asked_at

    def screen_tools(self) -> None:
        """Leaves only the accepted tools in the snapshot's list, and announces any difference."""
        table, snapshot, earlier = self._table, self.snapshot, self.screened
        self.screened, self._withheld_in_page = pin.ScreenedTools(), frozenset()
        if not table.policy.pin or not snapshot or snapshot.offered_tools is None:
            return
        snapshot.unscreened_tools = snapshot.offered_tools
        self.screened = pin.screen(snapshot.unscreened_tools, table.policy.accepted_tools)
        snapshot.lists[_TOOLS] = (True, self.screened.result)
        if earlier != pin.ScreenedTools() and earlier.shown != self.screened.shown:
            table.announce([client for client in table.clients if client.served], ["tools"])

    def screen_page(self, result: Json) -> bytes:
        """A client's own list may be the first to show that a tool has changed."""
        page = pin.screen(result, self._table.policy.accepted_tools)
        self._withheld_in_page = page.withheld
        if not page.withheld <= self.screened.withheld:
            self.fetch(_TOOLS)
        return page.result

    @property
    def withheld(self) -> frozenset[str]:
        """The names that a client's list may lack, even before the catalog has its own list."""
        return self.screened.withheld | self._withheld_in_page

    def can_judge(self, call: Call) -> bool:
        """Whether the tools were asked for after this call came. If not, they now are."""
        if call.method != "tools/call" or self._tools_asked_at >= call.started:
            return True
        self.fetch(_TOOLS)
        return False

    def refusal_of(self, call: Call) -> bytes | None:
        """The error for a call whose tool is not among the accepted ones that the server lists."""
        tool = jsonrpc.string(call.tool)
        if call.method != "tools/call" or tool in self.screened.shown:
            return None
        if tool in self.screened.withheld:
            return encode(own_error("not_accepted", pin.refusal(self._table.policy.name, tool)))
        ok, body = self.snapshot.lists[_TOOLS] if self.snapshot else (True, b"")
        return jsonrpc.error(INVALID_PARAMS, f"Unknown tool: {tool}") if ok else body

    # While the server sleeps

    def serve_asleep(self, call: Call) -> bool:
        """Answers without a process, if that can be done."""
        table, snapshot = self._table, self.snapshot
        if not snapshot:
            return False
        if call.modern and (fault := bridge.fault_in_modern_request(call)):
            if snapshot.handshake.modern:
                return False  # The server is to word its own error.
            table.answer(call, False, fault)
            return True
        responder = LocalResponder(table, snapshot.handshake)
        if call.method == LISTEN and _listens_to_more_than_lists(call):
            return False
        if call.method in responder.served:
            responder.served[call.method](call)
            return True
        if call.method not in LISTS or not jsonrpc.is_null(call.fields.get("cursor")):
            return False
        if LISTS[call.method][0] not in snapshot.handshake.capabilities:
            table.answer_error(call, METHOD_NOT_FOUND, "Method not found")
            return True
        ok, body = self.fresh(call.method) or (False, b"")
        if ok:
            if call.method == "tools/list" and snapshot.handshake.modern and not call.modern:
                body = bridge.legacy_tool_list(body, table.wrapped_tools)
            table.succeed(call, body)
        elif jsonrpc.error_code(body) == METHOD_NOT_FOUND:
            table.answer(call, False, body)
        else:
            return False
        return True


def _listens_to_more_than_lists(call: Call) -> bool:
    wanted = members(call.fields.get("notifications"))
    return any(jsonrpc.decode(wanted[key]) for key in wanted.keys() - _LIST_FILTERS)
