"""`[groups.NAME]`: which servers a group is made of, and what it shows of them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import msgspec

from mcpd import paths
from mcpd.wire.errors import McpdError, suggest

ALL = "@all"
PROJECT = "@project"

_KEYS = ["servers", "allow_tools", "deny_tools", "search"]


class GroupSettings(msgspec.Struct, frozen=True, kw_only=True):
    servers: tuple[str, ...]
    allow_tools: tuple[str, ...] = ("*",)
    deny_tools: tuple[str, ...] = ()
    search: bool = False

    def members_among(self, names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if any(fnmatchcase(name, p) for p in self.servers))


WHOLE_PROJECT = GroupSettings(servers=("*",))


def read_groups(tables: dict[str, object], place: str) -> dict[str, GroupSettings]:
    """Returns the groups by their names with the `@`. `place` leads each error message."""
    groups = {ALL: GroupSettings(servers=("*",))}
    for name, table in tables.items():
        if f"@{name}" == ALL:
            raise McpdError(f"{place}all: {ALL} is always every server; choose another name")
        try:
            paths.check_name(name)
        except McpdError as error:
            cause = str(error).replace("server name", "group name")
            raise McpdError(f"{place}{name}: {cause}") from None
        if any(f"@{name}".lower() == other.lower() for other in groups):
            # Some file systems would give the two groups one socket.
            raise McpdError(f"{place}{name}: differs from another group's name only in case")
        groups[f"@{name}"] = _read_group(table, f"{place}{name}")
    return groups


def _read_group(table: object, place: str) -> GroupSettings:
    if not isinstance(table, dict):
        raise McpdError(f'{place}: must be a table, like [groups.NAME] with servers = ["a", "b"]')
    patterns: dict[str, tuple[str, ...]] = {}
    for key, value in table.items():
        if key not in _KEYS:
            raise McpdError(f"{place}.{key}: unknown key{suggest(key, _KEYS)}")
        if key != "search":
            patterns[key] = _read_patterns(value, f"{place}.{key}")
    if "servers" not in patterns:
        raise McpdError(f"{place}.servers: is missing")
    if any(pattern.startswith("@") for pattern in patterns["servers"]):
        raise McpdError(f"{place}.servers: a group is made of servers, not of other groups")
    search = table.get("search", False)
    if not isinstance(search, bool):
        raise McpdError(f"{place}.search: must be true or false")
    return GroupSettings(search=search, **patterns)


def _read_patterns(value: object, place: str) -> tuple[str, ...]:
    patterns = [value] if isinstance(value, str) else value
    if not isinstance(patterns, list) or not all(isinstance(each, str) for each in patterns):
        raise McpdError(f'{place}: must be a list of names or patterns, like ["git", "db-*"]')
    if any("," in pattern for pattern in patterns):
        raise McpdError(f'{place}: several patterns make a list, like ["a", "b"]')
    return tuple(patterns)
