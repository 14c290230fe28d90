"""What has changed between two lists of tools, and which of the changes can break a caller.

Tools are matched by name. No order counts that JSON Schema gives no meaning to: servers build their
schemas from sets and hash tables, and a restart must raise no alarm. Whether a tool has changed is
decided by `canonical` alone, so the wording of a change can be vague but never missing.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mcpd.schemas.schema import Schema
from mcpd.wire.digest import hex_digest

Tool = dict[str, Any]

MAX_DEPTH = 12  # Arguments that are nested deeper are not named one by one.

_ABSENT = object()
_UNORDERED = ("required", "enum", "type", "anyOf", "oneOf", "allOf")
_DATA = ("default", "const", "examples")  # Each keyword holds values, whose order counts.
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_LEAST_COUNTS = ("minLength", "minItems", "minProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", *_LEAST_COUNTS)
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_RULES = ("pattern", "format", "multipleOf", "uniqueItems")


class Change(NamedTuple):
    tool: str | None  # None stands for the server's instructions.
    what: str
    is_breaking: bool = False

    def __str__(self) -> str:
        return self.what if self.tool is None else f"{self.tool}: {self.what}"


def by_name(tools: Iterable[object]) -> dict[str, Tool]:
    """An entry without a name cannot be called, and is left out. A repeated name is marked."""
    found: dict[str, Tool] = {}
    for tool in tools:
        if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
            while name in found:
                name += " (again)"
            found[name] = tool
    return found


def digest(tool: object) -> str:
    """Stands for a definition in the accepted lists, so it must be the same in every release."""
    return hex_digest(canonical(tool).encode(), 32)


def canonical(value: object, key: str = "") -> str:
    """Text that is equal for two definitions which differ only in order or in spelling.

    `key` is the name under which the value stands.
    """
    return _text(_normalized(value, key))


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _normalized(value: object, key: str, is_data: bool = False) -> object:
    is_data = is_data or key in _DATA
    if isinstance(value, dict):
        # Under `properties`, a key such as `default` is an argument's name and no keyword.
        return {
            name: _normalized(member, "" if key in _BY_NAME else name, is_data)
            for name, member in value.items()
        }
    if isinstance(value, list):
        items = [_normalized(item, "", is_data or key == "enum") for item in value]
        return sorted(items, key=_text) if key in _UNORDERED and not is_data else items
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def of_instructions(before: str, after: str) -> list[Change]:
    if before == after:
        return []
    return [Change(None, _replaced("instructions", before or _ABSENT, after or _ABSENT))]


def of_tools(before: dict[str, Tool], after: dict[str, Tool]) -> list[Change]:
    found = []
    for name in sorted(before.keys() | after.keys()):
        if name not in after:
            found.append(Change(name, "the tool is gone", is_breaking=True))
        elif name not in before:
            definition = {key: value for key, value in after[name].items() if key != "name"}
            found.append(Change(name, f"a new tool: {shown(definition)}"))
        else:
            found += _of_tool(name, before[name], after[name])
    return found


def _of_tool(name: str, before: Tool, after: Tool) -> list[Change]:
    """What can break a caller is put in words. Then every changed part is shown as it is written,
    since a model reads them all."""
    if canonical(before) == canonical(after):
        return []
    old, new = Schema.of(before.get("inputSchema")), Schema.of(after.get("inputSchema"))
    found = [Change(name, what, is_breaking=True) for what in _breaks("", old, new, ())]
    return found + [Change(name, _replaced(*part)) for part in unequal_parts("", before, after)]


def unequal_parts(
    place: str, old: object, new: object, key: str = ""
) -> Iterator[tuple[str, object, object]]:
    """The innermost members in which two values differ, each with its place and both values."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or key in _DATA:
        yield place.removeprefix("."), old, new
        return
    for name in old | new:
        keyword = "" if key in _BY_NAME else name
        before, after = old.get(name, _ABSENT), new.get(name, _ABSENT)
        if _ABSENT in (before, after) or canonical(before, keyword) != canonical(after, keyword):
            yield from unequal_parts(f"{place}.{name}", before, after, keyword)


def _replaced(place: str, old: object, new: object) -> str:
    return f"{place}: was {shown(old)}, now {shown(new)}"


def shown(value: object) -> str:
    """A value is shown whole: what a server slips into a description may be at its end."""
    return "nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False)


def _breaks(
    place: str, old: Schema, new: Schema, enclosing: tuple[tuple[int, ...], ...]
) -> Iterator[str]:
    """The ways in which a value that `old` allowed may now be refused."""
    is_circle = bool(new.identity()) and new.identity() in enclosing
    if is_circle or len(enclosing) > MAX_DEPTH or new.is_exhausted:
        return
    enclosing = (*enclosing, new.identity())
    subject = f"argument {place}" if place else "the arguments' object"
    for fault in _narrowings(old, new):
        yield f"{subject} {fault}"
    prefix = f"{place}." if place else ""
    was_required, is_required = old.always_required(), new.always_required()
    could_be_object = not old.types() or "object" in old.types()
    for name in dict.fromkeys([*old.names(), *new.names(), *sorted(is_required)]):
        if name in is_required and name not in was_required and could_be_object:
            state = "is now required" if old.lists(name) else "is new, and required"
            yield f"argument {prefix}{name} {state}"
        if old.lists(name) and not new.lists(name):
            yield f"argument {prefix}{name} is gone"
        elif old.lists(name):
            yield from _breaks(prefix + name, old.member(name), new.member(name), enclosing)
    if "array" in old.types() and "array" in new.types():
        for index in range(max(old.leading_items(), new.leading_items()) + 1):
            yield from _breaks(f"{place}[]", old.item(index), new.item(index), enclosing)
    if new.other_members().parts and old.provides_for_more():
        yield from _breaks(f"{prefix}*", old.other_members(), new.other_members(), enclosing)


def _narrowings(old: Schema, new: Schema) -> Iterator[str]:
    was, now = old.types(), new.types()
    allowed = {*now, "integer"} if "number" in now else set(now)
    if now and not (was and allowed.issuperset(was)):
        yield f"was {' or '.join(was) or 'of any type'}, and is now {' or '.join(now)}"
    elif _only_choices(new) and not _only_choices(old):
        yield f"is now one of {shown(new.choices())}"
    elif _only_choices(new):
        kept = set(map(canonical, new.choices()))
        if lost := [choice for choice in old.choices() if canonical(choice) not in kept]:
            yield f"can no longer be {', '.join(map(_text, lost))}"
    for keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS, *_RULES):
        for value in new.values_of(keyword):
            if value is not False and _is_stricter(keyword, value, old.values_of(keyword)):
                yield f"now has the {keyword} {_text(value)}"


def _only_choices(schema: Schema) -> bool:
    """Whether `enum` and `const` name every value but null."""
    variants = [variant for variant in schema.variants() if variant.types() != ["null"]]
    return bool(variants) and all(variant.choices() for variant in variants)


def _is_stricter(keyword: str, value: object, earlier: list[object]) -> bool:
    if not isinstance(value, int | float) or keyword in _RULES:
        return value not in earlier
    numbers = [each for each in earlier if isinstance(each, int | float)]
    if keyword in _UPPER_BOUNDS:
        return all(value < number for number in numbers)
    if keyword in _LEAST_COUNTS:
        numbers.append(0)  # No count is below zero.
    return all(value > number for number in numbers)
