"""Finds the keys that a schema does not list.

Most servers drop such a key in silence, so `dry_run` for `dryRun` would run the real thing.
"""

from mcpd.schemas.schema import Schema
from mcpd.wire.errors import McpdError

MAX_WARNINGS = 10
# The daemon runs this check, so its work is bounded whatever the arguments and the schema are.
MAX_COMPARISONS = 20_000


def check(arguments: object, schema: Schema) -> list[str]:
    """Warnings about unlisted keys at any depth. A near miss of a missing key is an error."""
    checker = _Checker()
    reached = [("", arguments, schema)]
    for place, value, schema in reached:  # the list grows as it is walked
        if schema.is_exhausted:
            break
        if isinstance(value, dict):
            checker.check_object(place, value, schema)
        if schema.parts:
            reached += _containers_in(place, value, schema)
    return checker.warnings[:MAX_WARNINGS]


def _containers_in(place: str, value: object, schema: Schema) -> list[tuple[str, object, Schema]]:
    found: list[tuple[str, object, Schema]] = []
    if isinstance(value, dict):
        for name, member in value.items():
            if isinstance(member, dict | list) and not schema.is_exhausted:
                found.append((f"{place}{name}.", member, schema.member(name)))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict | list) and not schema.is_exhausted:
                found.append((f"{place}{index}.", item, schema.item(index)))
    return found


class NearMiss(McpdError):
    def __init__(self, given: str, meant: str) -> None:
        super().__init__(
            f"there is no argument '{given}'; did you mean '{meant}'? "
            "Nothing was sent; --no-check sends it as it is"
        )
        self.given = given
        self.meant = meant


class _Checker:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._comparisons = 0

    def check_object(self, place: str, given: dict[str, object], schema: Schema) -> None:
        unlisted = [name for name in given if not schema.lists(name)]
        if not unlisted:
            return
        missing = {_folded(name): name for name in schema.names() if name not in given}
        is_open = schema.provides_for_more()
        for name in unlisted:
            if meant := self._nearest(_folded(name), missing):
                raise NearMiss(f"{place}{name}", f"{place}{meant}")
            if not is_open:
                self.warnings.append(f"the schema lists no '{place}{name}'; it is sent anyway")

    def _nearest(self, name: str, missing: dict[str, str]) -> str | None:
        if name in missing:
            return missing[name]
        if self._comparisons > MAX_COMPARISONS or len(name) > 100:
            return None
        from difflib import get_close_matches  # Most daemons never meet an unknown key.

        self._comparisons += len(missing)
        # One wrong letter in four counts, but a longer name must be closer than that.
        cutoff = 0.75 if len(name) <= 4 else 0.8
        close = get_close_matches(name, missing, n=1, cutoff=cutoff)
        return missing[close[0]] if close else None


def _folded(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "")
