"""What a group calls its members' tools, prompts and resources."""

import re
import zlib
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

MAX_NAME = 53  # Hosts allow 64 characters, and add a prefix of their own.

_SEPARATOR = "__"
_KEPT = MAX_NAME - len("_01234567")
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")
_URI_PREFIX = "mcpd://"
# A host opens the page of an MCP App only if its URI has this scheme.
PAGE_SCHEME = "ui://"
_PAGE_PREFIX = "ui://mcpd.group/"
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")


class Route(NamedTuple):
    """A member, and its own name or URI for one thing."""

    server: str
    key: str


class ToolFilter(NamedTuple):
    """A group's `allow_tools` and `deny_tools`."""

    allow: tuple[str, ...] = ("*",)
    deny: tuple[str, ...] = ()

    def shows(self, name: str, route: Route) -> bool:
        """A pattern also matches the unshortened name, so that shortening cannot reveal a tool."""
        if self.allow == ("*",) and not self.deny:
            return True
        spellings = {name, _joined(route), _cleaned(_joined(route))}
        return _any_match(spellings, self.allow) and not _any_match(spellings, self.deny)


def _any_match(names: set[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _joined(route: Route) -> str:
    return f"{route.server}{_SEPARATOR}{route.key}"


def _cleaned(name: str) -> str:
    return _FORBIDDEN.sub("_", name)


def _with_checksum(route: Route, attempt: int) -> str:
    """Hosts store permissions by tool name, so this must give the same result in every release."""
    text = f"{route.server}\0{route.key}" + "\0" * attempt
    checksum = zlib.crc32(text.encode("utf-8", "surrogatepass"))
    return f"{_cleaned(_joined(route))[:_KEPT]}_{checksum:08x}"


def prefix(server: str) -> str:
    """What the names of a member's tools and prompts start with."""
    return _cleaned(server + _SEPARATOR)


def _reserved_prefixes(servers: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each member, the starts of names that it must leave to another.

    `db.prod` leaves `db_prod__` to `db_prod`, and `a` leaves `a__b__` to `a__b`. That holds whether
    or not the other has listed anything, so a call never reaches one server while another is down.
    """
    prefixes = {server: prefix(server) for server in servers}
    reserved = {}
    for server, own in prefixes.items():
        is_exact = own == server + _SEPARATOR
        others = (text for other, text in prefixes.items() if other != server)
        reserved[server] = tuple(
            text for text in others if text.startswith(own) and not (is_exact and text == own)
        )
    return reserved


def name_all(routes: list[Route], servers: Collection[str]) -> dict[str, Route]:
    """Gives each tool or prompt a name of its own, and keeps their order."""
    reserved = _reserved_prefixes(servers)
    wanted: dict[Route, str] = {}
    for route in routes:
        name = _cleaned(_joined(route))
        if len(name) <= MAX_NAME and not name.startswith(reserved[route.server]):
            wanted[route] = name
    claims = Counter(wanted.values())
    name_of: dict[Route, str] = {}
    for route, name in wanted.items():
        # In a clash, a name that needed no cleaning wins over those that did.
        if claims[name] == 1 or not _FORBIDDEN.search(route.key):
            name_of[route] = name

    taken = set(name_of.values())
    for route in sorted(set(routes) - name_of.keys()):
        attempt = 0
        while _with_checksum(route, attempt) in taken:
            attempt += 1
        name_of[route] = _with_checksum(route, attempt)
        taken.add(name_of[route])
    return {name_of[route]: route for route in routes}


def may_own(server: str, name: str) -> bool:
    """Whether that name could be one of this member's. Only such members need to be asked."""
    return name.startswith(prefix(server)[:_KEPT])


def address_all(routes: list[Route], needs_scheme: bool = False) -> dict[str, Route]:
    """Resources and templates keep their URIs, unless two members have the same one.

    Older Python hosts refuse a whole list of resources for one URI that has no scheme.
    """
    claims = Counter(route.key for route in routes)
    addressed = {}
    for route in routes:
        is_unfit = unqualified(route.key) or (needs_scheme and not _SCHEME.match(route.key))
        if claims[route.key] > 1 or is_unfit:
            addressed[qualified(route)] = route
        else:
            addressed[route.key] = route
    return addressed


def qualified(route: Route) -> str:
    """The URI that also names the member."""
    if route.key.startswith(PAGE_SCHEME):
        return f"{_PAGE_PREFIX}{route.server}/{route.key.removeprefix(PAGE_SCHEME)}"
    return f"{_URI_PREFIX}{route.server}/{route.key}"


def unqualified(uri: str) -> Route | None:
    for prefix, scheme in ((_URI_PREFIX, ""), (_PAGE_PREFIX, PAGE_SCHEME)):
        if uri.startswith(prefix):
            server, _, rest = uri.removeprefix(prefix).partition("/")
            return Route(server, scheme + rest)
    return None
