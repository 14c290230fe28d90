"""The members' lists of one kind, merged under the group's names.

Each client asks every member for itself, since a list may depend on the client's process and
handshake. Nearly always the answers are the same, so listings and directories are known by their
content: equal ones are one object, which is read once and lasts while any client holds it. For that
reason neither is ever changed.
"""

import re
from functools import cached_property
from weakref import WeakValueDictionary

from mcpd.core.groups.lists import names
from mcpd.core.groups.lists.entries import repaired
from mcpd.core.groups.lists.names import Route, ToolFilter
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, Members, build, member, members, string
from mcpd.wire.jsontext import encode

TOOLS = "tools/list"
PROMPTS = "prompts/list"
RESOURCES = "resources/list"
TEMPLATES = "resources/templates/list"

# The member of an item by which each list method tells its items apart.
_KEYS = {TOOLS: "name", PROMPTS: "name", RESOURCES: "uri", TEMPLATES: "uriTemplate"}
_ITEM_OVERHEAD = 250  # Python spends about this on an item in a listing, and again in a directory.
_MAY_NAME_A_PAGE = re.compile(rb"resourceUri")
_OLD_PAGE_KEY = "ui/resourceUri"

# One member's items, undecoded, by their own name or URI.
Listing = dict[str, Json]


class _SharedListing(Listing):
    """A plain dict cannot be referred to weakly."""


_listings: WeakValueDictionary[tuple[str, bytes, bool], _SharedListing] = WeakValueDictionary()
_directories: WeakValueDictionary[object, "Directory"] = WeakValueDictionary()


def read_listing(method: str, array: bytes, modern: bool = False) -> Listing:
    """The items of a member's list, as a client of that era accepts them."""
    listing = _listings.get((method, array, modern))
    if listing is None:
        listing = _SharedListing()
        for entry in jsonrpc.elements(array):
            item = repaired(method, entry, modern)
            if item and (key := string(member(item, _KEYS[method]))):
                listing[key] = item
        _listings[method, array, modern] = listing
    return listing


def merge(method: str, listings: dict[str, Listing], tool_filter: ToolFilter) -> "Directory":
    """`listings` are by the members' names, empty ones too."""
    # A directory keeps its listings alive, so their identities cannot be used again meanwhile.
    identities = frozenset((name, id(each) if each else 0) for name, each in listings.items())
    key = (method, identities, tool_filter)
    directory = _directories.get(key)
    if directory is None:
        directory = _directories[key] = Directory(method, listings, tool_filter)
    return directory


def held_size() -> int:
    """The bytes that all listings and directories take."""
    listed = sum(
        len(array) + len(each) * _ITEM_OVERHEAD for (_, array, _), each in _listings.items()
    )
    return listed + sum(directory.size for directory in _directories.values())


class Directory:
    def __init__(self, method: str, listings: dict[str, Listing], tool_filter: ToolFilter) -> None:
        """A hidden tool gets no route."""
        self.listings = listings
        self._key = _KEYS[method]
        routes = [Route(server, key) for server in sorted(listings) for key in listings[server]]
        if method in (RESOURCES, TEMPLATES):
            self.routes = names.address_all(routes, needs_scheme=method == RESOURCES)
        else:
            self.routes = names.name_all(routes, listings)
        self.pages: dict[Route, str] = {}  # The tools that open an MCP App, with its page's URI.
        if method == TOOLS:
            named = self.routes.items()
            self.routes = {name: route for name, route in named if tool_filter.shows(name, route)}
            self._find_pages()
        self.names = {route: name for name, route in self.routes.items()}
        self.size = len(self.routes) * _ITEM_OVERHEAD

    def original(self, route: Route) -> Json:
        """An item as its member lists it."""
        return self.listings[route.server][route.key]

    def item(self, name: str) -> Json:
        """An item as the group lists it."""
        route = self.routes[name]
        if route.key == name:
            return self.original(route)
        fields = members(self.original(route)) | {self._key: encode(name)}
        if route in self.pages:
            self._readdress_page(fields, Route(route.server, self.pages[route]))
        return build(fields)

    def items(self) -> list[Json]:
        return [self.item(name) for name in self.routes]

    @cached_property
    def array(self) -> bytes:
        array = jsonrpc.build_array(self.items())
        self.size += len(array)
        return array

    # MCP Apps

    def _find_pages(self) -> None:
        for route in self.routes.values():
            tool = self.original(route)
            if _MAY_NAME_A_PAGE.search(memoryview(tool)):
                meta = member(tool, "_meta")
                if uri := string(member(meta, "ui", "resourceUri") or member(meta, _OLD_PAGE_KEY)):
                    self.pages[route] = uri

    @cached_property
    def _page_addresses(self) -> dict[Route, str]:
        pages = sorted({Route(route.server, uri) for route, uri in self.pages.items()})
        return {page: address for address, page in names.address_all(pages).items()}

    def _readdress_page(self, tool: Members, page: Route) -> None:
        """A host knows a page by its URI alone, so two members' pages need two."""
        if self._page_addresses[page] == page.key:
            return
        address, meta = encode(self._page_addresses[page]), members(tool["_meta"])
        if "resourceUri" in (ui := members(meta.get("ui"))):
            meta["ui"] = build(ui | {"resourceUri": address})
        if _OLD_PAGE_KEY in meta:
            meta[_OLD_PAGE_KEY] = address
        tool["_meta"] = build(meta)
