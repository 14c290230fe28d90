"""Finds the member that a URI belongs to, and reads from it."""

import re

from mcpd.core.groups.lists import names
from mcpd.core.groups.lists.directory import RESOURCES, TEMPLATES, TOOLS
from mcpd.core.groups.lists.names import Route
from mcpd.core.groups.member import HANDSHAKE, Member
from mcpd.core.groups.state import GroupState, Steps, renamed
from mcpd.core.session.bridge import RESOURCE_NOT_FOUND
from mcpd.core.state import Call
from mcpd.wire import jsonrpc
from mcpd.wire.errors import INVALID_PARAMS
from mcpd.wire.jsonrpc import Json, build, members, string
from mcpd.wire.jsontext import encode

_EXPRESSION = re.compile(r"\{[^{}]*\}")


def find_owners(group: GroupState, call: Call, uris: list[str]) -> Steps[dict[str, list[Route]]]:
    """The members that each URI may belong to. With exactly one, the URI can be used."""
    explicit = {uri: route for uri in uris if (route := names.unqualified(uri))}
    plain = [uri for uri in uris if uri not in explicit]
    named = {route.server for route in explicit.values()}
    asked = [member for member in group.members.values() if plain or member.name in named]
    # Not every server announces a new resource, so an unknown URI is worth a fresh look.
    is_unknown = not all(_claimants(group, uri) for uri in plain)
    for method in (RESOURCES, TEMPLATES):
        due = [member for member in asked if member.name in named or member.is_due(method)]
        group.fetch([each for each in due if is_unknown or method not in each.lists], method, call)
    yield from group.wait_for(asked, RESOURCES, TEMPLATES)
    # A member that is named is waited for as long as it would be alone.
    yield lambda: not any(HANDSHAKE in each.slow_at for each in asked if each.name in named)

    owners = {
        uri: [route] if route.server in group.members else [] for uri, route in explicit.items()
    }
    for uri in plain:
        candidates = _claimants(group, uri) or _possible_owners(group, uri)
        # A tool's result may link to a resource, by the URI that its own server has for it.
        called = [member for member in candidates if member.has_been_called]
        owners[uri] = [Route(member.name, uri) for member in called or candidates]
    return owners


def _claimants(group: GroupState, uri: str) -> list[Member]:
    """The members whose tools open the URI, or that list it, or whose templates fit it best."""
    if uri.startswith(names.PAGE_SCHEME):
        opening = {
            tool.server for tool, page in group.directory(TOOLS).pages.items() if page == uri
        }
        if opening:
            return [group.members[name] for name in sorted(opening)]
    best: list[Member] = []
    best_fit = 1
    for member in group.members.values():
        templates = member.lists.get(TEMPLATES, {})
        if uri in member.lists.get(RESOURCES, {}) or uri in templates:
            fit = len(uri) + 2
        else:
            fit = max((_fit(template, uri) for template in templates), default=0)
        if fit > best_fit:
            best, best_fit = [member], fit
        elif fit == best_fit:
            best.append(member)
    return best


def _fit(template: str, uri: str) -> int:
    """0 if the URI cannot come from the template. The more fixed text it has, the better."""
    first, *others = _EXPRESSION.split(template)
    if not others or not uri.startswith(first) or not uri.endswith(others[-1]):
        return 0
    position = len(first)
    for text in others:
        position = uri.find(text, position)
        if position < 0:
            return 0
        position += len(text)
    return 1 + len(first) + sum(map(len, others))


def _possible_owners(group: GroupState, uri: str) -> list[Member]:
    """For a URI in no list: the members that use its scheme, or else any that has resources."""
    scheme = uri.partition(":")[0] + ":"
    using_scheme = []
    for member in group.members.values():
        listed = [*member.lists.get(RESOURCES, {}), *member.lists.get(TEMPLATES, {})]
        if any(other.startswith(scheme) for other in listed):
            using_scheme.append(member)
    if using_scheme:
        return using_scheme
    offering = [member for member in group.members.values() if RESOURCES in member.offered]
    return [member for member in offering if member.has_been_called or len(offering) == 1]


def find_owner(group: GroupState, call: Call, uri: str | None) -> Steps[Route | None]:
    """Fails the call unless there is exactly one: the wrong server's data is worse than none."""
    if not uri:
        group.port.refuse(call, "uri must be a string, and not empty")
        return None
    routes = (yield from find_owners(group, call, [uri]))[uri]
    if len(routes) == 1:
        return routes[0]
    if routes:
        choices = " or ".join(map(names.qualified, routes))
        group.port.refuse(call, f"several servers may have {uri}; ask for {choices}")
        return None
    message = f"Resource not found: no server of {group.view.name} lists {uri}"
    missing = group.leave_out(RESOURCES)
    if missing and not names.unqualified(uri):
        message += f" (not available now: {', '.join(missing)})"
    code = INVALID_PARAMS if call.modern else RESOURCE_NOT_FOUND
    group.port.answer_error(call, code, message, {"uri": uri})
    return None


def read(group: GroupState, call: Call) -> Steps[None]:
    uri = string(call.fields.get("uri")) or ""
    route = yield from find_owner(group, call, uri)
    if not route:
        return

    def answer_qualified(ok: bool, body: Json) -> None:
        group.port.answer(call, ok, _qualify_contents(route, uri, body) if ok else body)

    if route.key.startswith(names.PAGE_SCHEME):
        group.members[route.server].has_shown_a_page = True
    on_reply = None if route.key == uri else answer_qualified
    params = renamed(call.fields, "uri", route.key)
    group.forward(call, route.server, params, on_reply)


def _qualify_contents(route: Route, asked: str, result: Json) -> Json:
    fields = members(result)
    if "contents" not in fields:
        return result
    parts = jsonrpc.elements(fields["contents"])
    for index, text in enumerate(parts):
        part = members(text)
        if uri := string(part.get("uri")):
            address = asked if uri == route.key else names.qualified(Route(route.server, uri))
            parts[index] = build(part | {"uri": encode(address)})
    return build(fields | {"contents": jsonrpc.build_array(parts)})
