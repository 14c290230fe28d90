"""The members' lists of one kind, merged under the group's names."""

from collections.abc import Iterable
from functools import cached_property

from mcpd.core.groups import names
from mcpd.core.groups.names import Route, ToolFilter
from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, build, members, string
from mcpd.wire.jsontext import encode

TOOLS = "tools/list"
PROMPTS = "prompts/list"
RESOURCES = "resources/list"
TEMPLATES = "resources/templates/list"

# The member of an item by which each list method tells its items apart.
_KEYS = {TOOLS: "name", PROMPTS: "name", RESOURCES: "uri", TEMPLATES: "uriTemplate"}
_SPARE_LEVELS = 100

# One member's items, undecoded, by their own name or URI.
Listing = dict[str, Json]


def read_listing(method: str, items: Iterable[Json]) -> Listing:
    """An item without a name is left out: a strict host would refuse the whole list for it."""
    listing = {}
    for item in filter(_is_shallow, items):
        fields = members(item)
        key = string(fields.get(_KEYS[method]))
        has_schema = method != TOOLS or jsonrpc.is_object(fields.get("inputSchema", b""))
        if key and has_schema and string(fields.get("name")) is not None:
            listing[key] = item
    return listing


def _is_shallow(item: Json) -> bool:
    """An item is read again from deeper in the stack, where a failure would cost the whole list."""
    try:
        jsonrpc.elements(b"".join((b"[" * _SPARE_LEVELS, item, b"]" * _SPARE_LEVELS)))
    except RecursionError:
        return False
    return True


class Directory:
    def __init__(self, method: str, listings: dict[str, Listing], tool_filter: ToolFilter) -> None:
        """`listings` are by the members' names, empty ones too. A hidden tool gets no route."""
        self.listings = listings
        self._key = _KEYS[method]
        routes = [Route(server, key) for server in sorted(listings) for key in listings[server]]
        if method in (RESOURCES, TEMPLATES):
            self.routes = names.address_all(routes)
        else:
            self.routes = names.name_all(routes, listings)
        if method == TOOLS:
            named = self.routes.items()
            self.routes = {name: route for name, route in named if tool_filter.shows(name, route)}
        self.names = {route: name for name, route in self.routes.items()}

    def original(self, route: Route) -> Json:
        """An item as its member lists it."""
        return self.listings[route.server][route.key]

    def item(self, name: str) -> Json:
        """An item as the group lists it."""
        route = self.routes[name]
        if route.key == name:
            return self.original(route)
        return build(members(self.original(route)) | {self._key: encode(name)})

    def items(self) -> list[Json]:
        return [self.item(name) for name in self.routes]

    @cached_property
    def array(self) -> bytes:
        return jsonrpc.build_array(self.items())
